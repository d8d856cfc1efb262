"""`learn` against scikit-learn's boosted trees on all rows together, on three random splits.

FOLDER holds the tables as NAME.csv.gz, each with the columns label and domain. 30% of the rows are
for testing. Neither method is told a test row's domain.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import parser, show
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from tceem_avalanche import ExpertEnsemble, learn


def split(table: pd.DataFrame, seed: int, validation: bool) -> list[pd.DataFrame]:
    if validation:  # the first split's training rows are split again
        table, seed = split(table, 0, validation=False)[0], 100 + seed
    return train_test_split(table, test_size=0.3, random_state=seed, stratify=table["label"])


def ours(train: pd.DataFrame, inputs: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    model, start = ExpertEnsemble(), time.process_time()
    learn(model, train)
    model.predict(inputs[:1])  # which derives what the records share
    seconds = time.process_time() - start
    return pd.DataFrame(model.predict(inputs).log_probs.exp(), columns=model.class_names), seconds


def trees(train: pd.DataFrame, inputs: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    # With no penalty, its default, it diverges on the rare classes of the intrusions.
    model = HistGradientBoostingClassifier(l2_regularization=1, random_state=0)
    start = time.process_time()
    model.fit(train[inputs.columns], train["label"])
    seconds = time.process_time() - start
    return pd.DataFrame(model.predict_proba(inputs), columns=model.classes_), seconds


def scored(found: pd.DataFrame, truth: pd.Series) -> tuple[float, float]:
    found = found.sort_index(axis=1).astype(float)
    loss = log_loss(truth, found.div(found.sum(axis=1), axis=0), labels=found.columns)
    return 100 * np.mean(found.idxmax(axis=1).to_numpy() == truth.to_numpy()), loss


def loaded(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{name}.csv.gz", dtype={"label": str})
    texts = table.select_dtypes("str").columns.drop(["label", "domain"], errors="ignore")
    return table.astype(dict.fromkeys(texts, "category"))


if __name__ == "__main__":
    options = parser(__doc__, seeds=3)
    options.add_argument("folder", type=Path)
    options.add_argument("--sets", nargs="+", default=["census", "electricity", "intrusions"])
    options.add_argument("--validation", action="store_true", help="use no test row")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    threadpool_limits(arguments.threads)
    rows = []
    for name in arguments.sets:
        table = loaded(arguments.folder, name)
        for method in ours, trees:
            figures = []
            for seed in range(arguments.seeds):
                train, test = split(table, seed, arguments.validation)
                found, seconds = method(train, test.drop(columns=["label", "domain"]))
                figures.append([*scored(found, test["label"]), seconds])
            accuracy, loss, seconds = np.mean(figures, 0)
            rows.append([name, method.__name__, f"{accuracy:.2f}", f"{loss:.3f}", f"{seconds:.1f}"])
    show("Tables", ["Table", "Method", "Accuracy %", "Log loss", "Processor seconds"], rows)
