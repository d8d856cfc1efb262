import numpy as np
import pytest
import torch
from PIL import Image

from tceem_avalanche import TceemError
from tceem_avalanche.data.images import ImageFormat, inspect_images
from tceem_avalanche.data.records import Record

GREY = np.add.outer(np.arange(20) * 4, np.arange(24) * 7).astype(np.uint8)


def rotated_with_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif, quality=100)


WRITERS = {
    "grey.png": Image.fromarray(GREY).save,
    "colour.BMP": Image.fromarray(GREY).convert("RGB").save,
    "palette.png": Image.fromarray(GREY).convert("P").save,
    "alpha.png": Image.fromarray(np.dstack([0 * GREY, 255 - GREY])).save,
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tiff": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "turned.JPG": rotated_with_exif,
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_pixels(name, channels, tmp_path):
    WRITERS[name](tmp_path / name)
    found = ImageFormat(channels, 20, 24).read(Record(tmp_path / name))
    torch.testing.assert_close(
        found, torch.tensor(GREY / 255).float().expand(channels, -1, -1), atol=0.01, rtol=0
    )


def test_the_iris_is_cropped_at_its_radius_and_five(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "eye.png")
    found = ImageFormat(1, 14, 14).read(Record(tmp_path / "eye.png", iris=(12, 9, 2)))
    np.testing.assert_allclose(found[0] * 255, GREY[2:16, 5:19], atol=1e-3)


def test_all_bad_files_are_listed_with_their_rows(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:50])
    records = [
        Record(tmp_path / f"{n}.png", row=f"row {i}") for i, n in enumerate(["good", "cut", "gone"])
    ]
    with pytest.raises(TceemError, match=r"(?s)2 of 3 .*row 1: .*cut\.png.*row 2: .*gone\.png"):
        inspect_images(records)
