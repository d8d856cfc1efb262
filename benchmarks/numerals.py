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
        script, split = archive.stem.split("-")
        data = dict(np.load(archive))
        for label in np.unique(data["labels"]):
            folder = arguments.out / script / split / str(label)
            folder.mkdir(parents=True, exist_ok=True)
            for row in np.flatnonzero(data["labels"] == label):
                Image.fromarray(data["images"][row].astype(np.uint8)).save(folder / f"{row}.png")
