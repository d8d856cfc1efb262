import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from toys import write_images

from tceem_avalanche import ExpertEnsemble, TceemError, combine, evaluate, learn, predict
from tceem_avalanche.formats.fingerprints import Fingerprint
from tceem_avalanche.formats.input_format import ArrayFormat
from tceem_avalanche.formats.reading import training_data

FORMS = {
    "paths": lambda files: files,
    "a column": lambda files: pd.Series(map(str, files), index=range(5, 5 + len(files))),
    "PIL": lambda files: [Image.open(file).copy() for file in files],
    "grey arrays": lambda files: [np.asarray(Image.open(file)) for file in files],
    "one grey array": lambda files: np.stack([Image.open(file) for file in files]),
    "one channel": lambda files: np.stack([Image.open(file) for file in files])[..., None],
    "colour": lambda files: np.stack([Image.open(file).convert("RGB") for file in files]),
    "a frame": lambda files: pd.DataFrame({"photo": files, "width": 8}),
    "a frame of PIL": lambda files: pd.DataFrame({"image": FORMS["PIL"](files)}),
}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = write_images(tmp_path_factory.mktemp("zoo"))
    learn(model := ExpertEnsemble(), folder, selector="ncm", expert="none")
    files = sorted(folder.glob("*/*"))
    return model, files, [file.parent.name for file in files]


def read(source):
    (data,) = training_data(source).values()
    shape = data.own_format(None)
    return shape, Fingerprint(data, shape).origin, data.inputs.read(shape).tolist()


@pytest.mark.parametrize("form", FORMS)
def test_every_verb_takes_every_form(form, zoo):
    model, files, labels = zoo
    images = FORMS[form](files)
    assert read((images, labels)) == read(files[0].parent.parent)
    expected = predict(model, files)
    assert predict(model, images)["confidence"].tolist() == expected["confidence"].tolist()
    assert model.predict(images).log_probs.equal(model.predict(files).log_probs)
    assert evaluate(model, images, labels).accuracy == (expected["label"] == labels).mean()


@pytest.mark.parametrize("header", ["path", "Image Name", "fname", "picture"])
@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_a_column_of_paths_may_have_any_header(header, ending, zoo, tmp_path):
    model, files, labels = zoo
    rows = pd.DataFrame({"id": range(len(files)), "label": labels, header: map(str, files)})
    write = {"csv": rows.to_csv, "xlsx": rows.to_excel, "parquet": rows.to_parquet}[ending]
    write(file := tmp_path / f"list.{ending}", index=False)
    assert read(file) == read(rows) == read((files, labels))
    assert predict(model, file)["path"].tolist() == list(map(str, files))


@pytest.mark.parametrize("form", ["folders", "PIL", "tensor"])
def test_labels_that_spell_numbers_stay_text(form, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
    labels = ["0", "1"] * 6
    images = pixels[:, None] / 255 if form == "tensor" else list(map(Image.fromarray, pixels))
    data = (tmp_path / "digits",) if form == "folders" else (images, labels)
    for number, label in enumerate(labels):
        (tmp_path / "digits" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(tmp_path / "digits" / label / f"{number}.png")
    learn(tmp_path / "m", *data, domain="texts", selector="ncm", expert="none")
    learn(other := ExpertEnsemble(), images[:8], [0, 1] * 4, selector="ncm", expert="none")
    assert set(predict(other, images)["label"]) == {0, 1}
    for model in tmp_path / "m", combine(other, tmp_path / "m"):
        assert set(predict(model, images)["label"]) == {"0", "1"}


def test_one_image_is_one_input(zoo):
    model, files, _ = zoo
    image, expected = Image.open(files[0]), predict(model, files[0])["confidence"].tolist()
    for one in image, np.asarray(image), np.asarray(image.convert("RGB")):
        assert predict(model, one)["confidence"].tolist() == expected


def test_a_table_may_name_images_and_a_model_of_tensors_keeps_them(zoo):
    _, files, labels = zoo
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(len(files), 20)))
    assert read(features.assign(file=files, label=labels))[0].shape == (20,)
    assert read(
        features[[0]].assign(file=[f"gone/{n}.png" for n in range(len(files))], label=labels)
    )[0].shape == (1,)
    pixels = FORMS["one grey array"](files)
    (data,) = training_data((pixels, labels)).values()
    assert data.inputs.read(ArrayFormat(pixels.shape[1:])).equal(torch.from_numpy(pixels))
    with pytest.raises(TceemError, match="2 of 2 images are missing"):
        read(pd.DataFrame({"image": ["a.png", "b.png"], "label": [0, 1]}))
    with pytest.raises(TceemError, match="have no labels"):
        learn(ExpertEnsemble(), files)
