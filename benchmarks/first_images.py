"""Copies the first images of each class from a tree with {train,test}/class/image in it."""

import argparse
import shutil
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--train", type=int, help="images a class; by default all")
    parser.add_argument("--test", type=int, help="images a class; by default all")
    given = parser.parse_args()
    for split, count in ("train", given.train), ("test", given.test):
        for folder in given.tree.glob(f"**/{split}/*/"):
            (target := given.out / folder.relative_to(given.tree)).mkdir(parents=True)
            # 9.png comes before 10.png.
            for image in sorted(folder.iterdir(), key=lambda p: (len(p.name), p.name))[:count]:
                shutil.copy(image, target)
