"""Writes CMATERdb's numerals, given as SCRIPT-SPLIT.npz with images and labels, as folders."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for archive in arguments.archives.glob("*.npz"):
        data = np.load(archive)
        for number, (image, label) in enumerate(zip(data["images"], data["labels"], strict=True)):
            folder = arguments.out.joinpath(*archive.stem.split("-"), str(label))
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype(np.uint8)).save(folder / f"{number}.png")
