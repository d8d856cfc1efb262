import numpy as np
import pandas as pd
import torch
from fitting import fit
from sklearn.ensemble import HistGradientBoostingClassifier
from toys import blobs, inputs_of

from tceem_avalanche.baselines.trees import boosted_trees
from tceem_avalanche.bench import run_experiment


def test_it_is_scikit_learns_model_on_all_rows():
    stream = blobs(class_il=True, noise=3)
    labels = torch.cat([source.labels for source in stream.train.values()])
    expected = HistGradientBoostingClassifier(l2_regularization=1)
    expected.fit(inputs_of(stream.train), labels)
    found = fit(boosted_trees, stream).model(inputs_of(stream.test)).softmax(1)
    np.testing.assert_allclose(found, expected.predict_proba(inputs_of(stream.test)), atol=1e-5)


def test_one_class_so_far_is_the_only_answer():
    stream = blobs(1)
    stream.train["a"] = stream.train["a"].subset(torch.arange(1, 60, 2))
    assert set(fit(boosted_trees, stream).model(inputs_of(stream.test)).argmax(1).tolist()) == {1}


def test_an_empty_cell_is_information_and_the_rows_count_as_kept(tmp_path):
    rows = np.arange(400)
    table = pd.DataFrame({"domain": rows // 200, "label": rows % 2})
    table["noise"] = np.random.default_rng(0).normal(size=400)
    table["dose"] = np.where(rows % 2, np.nan, 5.0)  # filled with its mean, it would say nothing
    table["late"] = np.where(rows < 200, np.nan, table["noise"])
    table.to_csv(tmp_path / "table.csv", index=False)
    frame = run_experiment(
        streams=tmp_path / "table.csv", methods="boosted-trees", out=tmp_path, report=False
    )
    assert frame["error"].isna().all(), frame["error"][0]
    assert frame["average_accuracy"].item() == 1 and frame["needs"].item() == "stored samples"
    assert frame["retained_bytes"].item() > 320 * 3 * 4
