import re
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, TiffImagePlugin

from tceem_avalanche import Samples, TceemError
from tceem_avalanche.data.image_statistics import image_statistics
from tceem_avalanche.formats.image_list import inspect_images
from tceem_avalanche.formats.images import decoding
from tceem_avalanche.formats.images.entry import ImageEntry
from tceem_avalanche.formats.images.image_format import ImageFormat
from tceem_avalanche.formats.input_format import combined
from tceem_avalanche.formats.labelled import Labelled

GREY = np.add.outer(np.arange(20) * 4, np.arange(24) * 7).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY // 2, 255 - GREY])


def saved(values, **options):
    return lambda path: Image.fromarray(values).save(path, **options)


def with_bits(bits, values=GREY):
    return (values / 255 * (2**bits - 1)).round().astype(np.uint16)


def exif(orientation, *more):
    entries = [struct.pack("<HHII", *entry) for entry in [*more, (0x0112, 3, 1, orientation)]]
    return (
        b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    )


def png_of_48_bits(values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    content = (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
    return lambda path: path.write_bytes(content)


def tiff(values, photometric=1):
    """One strip, as the TIFF 6.0 specification lays it out."""
    data, channels = values.tobytes(), np.atleast_3d(values).shape[2]
    tags = {256: values.shape[1], 257: len(values), 258: 8 * values.itemsize, 262: photometric}
    tags |= {273: 8, 277: channels, 279: len(data), 339: "uif".index(values.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(data))
    return lambda path: path.write_bytes(start + data + bytes([len(tags), 0]) + entries + bytes(4))


def with_preview(path):
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for pixels, kind in (GREY[::2, ::2], 1), (GREY, 0):
            Image.fromarray(pixels).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()


WRITERS = {
    "grey.png": saved(GREY),
    "colour.BMP": Image.fromarray(GREY).convert("RGB").save,
    "palette.png": Image.fromarray(GREY).convert("P").save,
    "alpha.png": saved(np.dstack([0 * GREY, 255 - GREY])),
    "turned.JPG": saved(np.rot90(GREY), exif=exif(6), quality=100),
    "tag-of-a-wrong-type.jpg": saved(np.rot90(GREY), exif=exif(6, (282, 2, 2, 65)), quality=100),
    **{f"{bits}-bits.png": saved(with_bits(bits)) for bits in (8, 10, 12, 14, 16)},
    "12-bits.tiff": saved(with_bits(12), compression="tiff_lzw"),
    "12-bits-in-colour.png": png_of_48_bits(with_bits(12, np.dstack([GREY] * 3))),
    "12-bits-in-colour.tiff": tiff(with_bits(12, np.dstack([GREY] * 3)), photometric=2),
    "32-bit-integers.tiff": tiff(GREY.astype(np.int32)),
    "floats-to-1.tiff": saved(GREY / np.float32(255)),
    "floats-to-255.tiff": saved(GREY.astype(np.float32)),
    "white-is-zero.tiff": tiff(255 - GREY, photometric=0),
    "white-is-zero-16.tiff": tiff(with_bits(16, 255 - GREY), photometric=0),
    "white-is-zero-float.tiff": tiff(1 - GREY / np.float32(255), photometric=0),
    "with-preview.tiff": with_preview,
}


def learned(folder, writers, known=None):
    """The format and the inputs of one domain."""
    folder.mkdir(exist_ok=True)
    for name, write in writers.items():
        write(folder / name)
    data = Labelled.of_images([ImageEntry(folder / name, "a") for name in writers])
    shape = data.format_for(known, colour=False)
    return shape, data.source(shape, {"a": 0}).inputs


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_pixels(name, channels, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_STRIP_PIXELS", 100 * channels**2)
    known = ImageFormat(channels, 20, 24, ranges={})
    shape, inputs = learned(tmp_path, {name: WRITERS[name]}, known)
    expected = torch.tensor(GREY / 255).float().expand(channels, -1, -1)
    for found in inputs[0], shape.decode(tmp_path / name):
        torch.testing.assert_close(found, expected, atol=0.01, rtol=0)
    if re.match("(8|10|12|14|32)-bit", name):  # each might be a dark image of 16 bits
        with pytest.raises(TceemError, match="which value is white"):
            known.decode(tmp_path / name)
    else:
        assert known.decode(tmp_path / name).equal(inputs[0])


@pytest.mark.parametrize("ending", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_strips_give_what_pillow_makes_of_the_whole(orientation, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_STRIP_PIXELS", 70)
    pixels = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)
    saved(pixels, exif=exif(orientation))(file := tmp_path / f"a.{ending}")
    whole = ImageOps.exif_transpose(Image.open(file))
    for iris, part in (None, whole), ((12, 5, 2), whole.crop((5, -2, 19, 12))):
        expected = np.asarray(part.resize((9, 7), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
        found = ImageFormat(3, 7, 9).decode(file, iris)
        np.testing.assert_allclose(found * 255, expected, atol=1e-3)


@pytest.mark.parametrize("kind", [np.int8, np.int16, np.float32])
def test_signed_values_span_the_range_of_the_first_domain(kind, tmp_path):
    values = (GREY // 2).astype(kind) - 60
    shape, inputs = learned(tmp_path, {"a.tif": tiff(values), "b.tif": tiff(values // 2)})
    np.testing.assert_allclose(inputs[:, 0] * 118 - 60, [values, values // 2], atol=1e-4)
    assert shape.decode(tmp_path / "b.tif").equal(inputs[1])
    with pytest.raises(TceemError, match="from -60 to 58"):
        ImageFormat(1, 20, 24, ranges={}).decode(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_once_a_depth_is_learned_brightness_changes_no_scale(bits, tmp_path):
    shape = learned(tmp_path, {"bytes.png": saved(GREY)})[0]
    shape = learned(tmp_path, {"day.png": saved(day := with_bits(bits) + 1)}, shape)[0]
    shape, later = learned(tmp_path, {"dusk.png": saved(day // 20)}, shape)
    np.testing.assert_allclose(later[0, 0], day // 20 / (2**bits - 1), atol=1e-6)
    for darker in 2, 5, 17, 300:
        saved(day // darker)(file := tmp_path / "night.png")
        np.testing.assert_allclose(shape.decode(file)[0], day // darker / (2**bits - 1), atol=1e-6)


def test_a_model_of_12_bits_refuses_16(tmp_path):
    shapes = [learned(tmp_path, {f"{n}.png": saved(with_bits(n) + 1)})[0] for n in (12, 16)]
    with pytest.raises(TceemError, match="reads integer images from 0 to 4095"):
        shapes[0].decode(tmp_path / "16.png")
    with pytest.raises(TceemError, match="from 0 to 4095, but a domain's run from 0 to 60910"):
        learned(tmp_path, {"16.png": saved(with_bits(16) + 1)}, shapes[0])
    with pytest.raises(TceemError, match=r"4095.*65535"):
        combined(*shapes)
    assert combined(learned(tmp_path, {"8.png": saved(GREY)})[0], shapes[0]) == shapes[0]


def test_faint_floats_are_stretched_or_refused(tmp_path):
    faint = {"faint.tif": saved(GREY * np.float32(1e-6))}
    np.testing.assert_allclose(learned(tmp_path, faint)[1][0, 0], GREY / GREY.max(), atol=1e-6)
    with pytest.raises(TceemError, match="reads float images from 0 to 1"):
        learned(tmp_path, faint, ImageFormat(1, 20, 24))


def test_a_released_model_keeps_reading_all_16_bits(tmp_path):
    saved(with_bits(12))(tmp_path / "a.png")
    found = ImageFormat(1, 20, 24, mean=0.0, std=1.0).decode(tmp_path / "a.png")
    np.testing.assert_array_equal(found[0], with_bits(12) / np.float32(65535))


def test_a_new_model_keeps_colour_and_a_grey_one_refuses_it(tmp_path):
    grey = learned(tmp_path, {"a.png": saved(GREY)})[0]
    assert grey.channels == 1
    assert Labelled.of_images([ImageEntry(tmp_path / "a.png")]).format_for(None).channels == 3
    with pytest.raises(TceemError, match=r"would lose the colour of .*b\.png"):
        learned(tmp_path, {"b.png": saved(np.tile(COLOUR, (9, 9, 1)))}, grey)


def test_copies_are_told_by_their_pixels(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (300, 400, 3), dtype=np.uint8)
    writers = {name: WRITERS[name] for name in ("grey.png", "colour.BMP", "16-bits.png")}
    writers |= {"photo.jpg": saved(photo), "tagged.jpg": saved(photo, exif=exif(1))}
    writers["photo.png"] = lambda path: Image.open(tmp_path / "photo.jpg").save(path)
    writers["other.png"] = saved(photo)
    for name, write in writers.items():
        write(tmp_path / name)
    data = Labelled.of_images([ImageEntry(tmp_path / name) for name in writers])
    assert data.groups().tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_all_bad_files_are_listed_with_their_rows(tmp_path):
    saved(GREY)(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:50])
    saved(np.where(GREY, GREY, np.float32("nan")))(tmp_path / "nan.tif")
    for name in "stack.tif", "film.gif":
        saved(GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])(tmp_path / name)
    names = "good.png", "cut.png", "gone.png", "nan.tif", "stack.tif", "film.gif"
    expected = r"(?s)5 of 6 .*row 1: .*cut.*row 2: .*gone.*NaN.*stack.*2 pages.*film.*2 pages"
    with pytest.raises(TceemError, match=expected):
        inspect_images([ImageEntry(tmp_path / n, row=f"row {i}") for i, n in enumerate(names)])


@pytest.mark.parametrize("side", [20, 80])
def test_looks_are_the_same_whether_or_not_the_files_were_read_before(side, tmp_path):
    random = np.random.default_rng(0)
    pictures = random.integers(256, size=(3, side, side, 3), dtype=np.uint8) // np.uint8([1, 2, 3])
    _, inputs = learned(tmp_path, {f"{n}.png": saved(p // (n + 1)) for n, p in enumerate(pictures)})
    some = Samples(inputs).subset(torch.tensor([2, 0]))
    unread, expected = some.image_statistics, image_statistics(Samples(inputs).inputs)[[2, 0]]
    torch.testing.assert_close((unread, some.image_statistics), (expected, expected))
