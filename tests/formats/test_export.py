"""The examples of docs/export.md, on raw files, against `predict`."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from toys import write_images

from tceem_avalanche import ExpertEnsemble, TceemError, export_onnx, learn, predict, rename_class
from tceem_avalanche.formats.onnx import export

EXAMPLES = {}
for block in re.findall(
    r"(?ms)^```python\n(.*?)^```", (Path(__file__).parents[2] / "docs/export.md").read_text()
):
    exec(block, EXAMPLES)


def test_the_example_for_images_answers_as_predict_does(tmp_path):
    learn(model := ExpertEnsemble(), write_images(tmp_path / "a", count=40), expert="mlp:hidden=8")
    export_onnx(model, file := tmp_path / "model.onnx")
    new = write_images(tmp_path / "new", count=1, seed=1)
    for source in list(new.glob("*/*")):
        image, exif = Image.open(source), Image.Exif()
        exif[0x0112] = 6
        large = image.resize((400, 304), Image.Resampling.NEAREST).convert("RGB")
        large.transpose(Image.Transpose.ROTATE_90).save(source.with_name("turned.jpg"), exif=exif)
        shade = np.dstack([0 * np.asarray(image), 255 - np.asarray(image)])
        Image.fromarray(shade).save(source.with_name("transparent.png"))
    Image.new("RGB", (64, 48)).save(new / "black.png")
    expected = predict(model, new)
    labels, familiarity = zip(
        *(EXAMPLES["classify_image"](file, path) for path in expected["path"]), strict=True
    )
    assert list(labels) == list(expected["label"])
    np.testing.assert_allclose(familiarity, expected["familiarity"], atol=2e-3)
    is_black = expected["path"].str.endswith("black.png")
    assert np.array(familiarity)[is_black] < 0.01 < np.median(familiarity)


def readings(seed, count=200):
    random, is_faulty = np.random.default_rng(seed), np.arange(count) % 2
    columns = {
        "volts": 230 + 3 * (is_faulty + random.normal(size=count)),
        "hertz": 1.7e9 + 100 * (is_faulty + random.normal(size=count)),
        "site": np.array(["North", "Straße", " south"])[is_faulty + random.integers(2, size=count)],
    }
    table = pd.DataFrame(columns).mask(random.random((count, 3)) < 0.05)
    return table.assign(label=np.array(["sound", "faulty"])[is_faulty])


@pytest.fixture(scope="module")
def table_model():
    """Its trees have two outputs for one class."""
    table = readings(0)
    table.loc[::4, "label"] = "fine"
    learn(model := ExpertEnsemble(), table)
    rename_class(model, "fine", "sound")
    return model


def test_the_example_for_tables_answers_as_predict_does(table_model, tmp_path):
    export_onnx(table_model, file := tmp_path / "model.onnx")
    readings(1).to_csv(new := tmp_path / "new.csv", index=False)
    (labels, familiarity), expected = (
        EXAMPLES["classify_rows"](file, new),
        predict(table_model, new),
    )
    assert labels == list(expected["label"])
    np.testing.assert_allclose(familiarity, expected["familiarity"], atol=2e-3)


def test_the_check_notices_a_graph_that_fills_cells_otherwise(table_model, tmp_path, monkeypatch):
    def by_the_mean(records, samples):
        rows = samples.inputs
        return samples.with_inputs(rows.where(~rows.isnan(), records.fillers[0].mean))

    monkeypatch.setattr(export, "completed", by_the_mean)
    with pytest.raises(TceemError, match="onnxruntime and torch differ"):
        export_onnx(table_model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


class Words(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.words, self.head = nn.Embedding(15, 16), nn.Linear(16, classes)

    def forward(self, tokens):
        return self.head(self.words(tokens).mean(1))


def test_an_own_expert_on_token_ids(tmp_path):
    labels = torch.arange(200) % 2
    tokens = torch.randint(10, (200, 12), generator=torch.Generator().manual_seed(0))
    tokens += 5 * labels[:, None]
    learn(model := ExpertEnsemble(), tokens[:150], labels[:150], expert=Words, epochs=100)
    export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {"inputs": tokens[150:].numpy()})
    np.testing.assert_allclose(found, model(tokens[150:]).exp(), atol=1e-4)
    assert (found.argmax(1) == labels[150:].numpy()).mean() > 0.9
