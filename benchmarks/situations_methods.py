"""The methods that `situations.py` compares. Each gives probabilities for a case's test rows."""

from dataclasses import replace

import torch
from situations_data import Case, Data
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional as F

from tceem_avalanche import ExpertEnsemble
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.experts.architectures import AutoExpert, LinearHead, NoExpert
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.base import Features
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.plain_loop import trained_in_plain_loop
from tceem_avalanche.seeding import seeded


class Given(Features):
    """Photo features that have been computed already."""

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs


class Ours:
    """With the command line's experts. Each record is made once, and serves many cases."""

    def __init__(self, data: Data, **parts: str) -> None:
        self.data, self.tasks = data, {}
        self.expert = LinearHead(Given()) if data.is_photos else AutoExpert()
        if parts.get("fusion") == "direct":
            self.expert = NoExpert()
        self.base = ExpertEnsemble(features=Given() if data.is_photos else None, **parts).records

    def learned(self, parts: list[tuple[int, Tensor]]) -> ExpertEnsemble:
        tasks = [self._task(f"domain-{domain}", rows) for domain, rows in parts]
        return ExpertEnsemble.of(replace(self.base, tasks=tuple(tasks)))

    def __call__(self, case: Case) -> Tensor:
        count = 3 if case.situation == "three parts" else 1
        parts = [(d, rows[k::count]) for d, rows in case.train.items() for k in range(count)]
        return self.learned(parts)(self._samples(case.test)).exp()

    def _task(self, name: str, rows: Tensor):
        if (key := (name, *rows.tolist())) not in self.tasks:
            samples = self._samples(rows, self.data.labels[rows])
            draft = Draft(replace(self.base, tasks=()), name, samples, self.expert, seed=0)
            with seeded(0, name):
                draft.prepare()
                expert = draft.train(lambda: trained_in_plain_loop(draft, Training()))
            self.base = draft.joined(expert)
            self.tasks[key] = self.base.tasks[-1]
        return self.tasks[key]

    def _samples(self, rows: Tensor, labels: Tensor | None = None) -> Samples:
        samples = Samples(self.data.inputs[rows], labels)
        if self.data.inputs.ndim == 2 and not self.data.is_photos:
            names = (f"x{n}" for n in range(self.data.inputs.shape[1]))
            samples.table = {"columns": [{"name": name, "kind": "number"} for name in names]}
        return samples.with_features(self.base.features, self.data.features[rows])


def _standardised(data: Data, case: Case) -> tuple[Tensor, Tensor, Tensor]:
    rows = torch.cat(list(case.train.values()))
    train, test = data.features[rows], data.features[case.test]
    mean, deviation = train.mean(0), train.std(0).clamp_min(1e-12)
    return (train - mean) / deviation, data.labels[rows], (test - mean) / deviation


def svm(data: Data, case: Case) -> Tensor:
    """RBF kernel with scikit-learn's default width, and C = 10. It keeps samples."""
    train, labels, test = _standardised(data, case)

    def kernel(rows: Tensor) -> Tensor:
        return (-torch.cdist(rows, train).square() / train.shape[1]).exp().double()

    model = SVC(C=10, kernel="precomputed").fit(kernel(train), labels)
    return F.one_hot(torch.tensor(model.predict(kernel(test)))).float()


def ranpac(data: Data, case: Case, width: int = 3000) -> Tensor:
    """Ridge on random ReLU features. The penalty is the power of ten that fits a fifth best."""
    train, labels, test = _standardised(data, case)
    generator = torch.Generator().manual_seed(0)
    projection = torch.randn(train.shape[1], width, generator=generator)
    order = torch.randperm(len(train), generator=generator)
    design, targets = (train[order] @ projection).relu(), F.one_hot(labels[order]).float()

    def solver(rows: Tensor, wanted: Tensor):
        is_dual = len(rows) < width
        gram, sums = (rows @ rows.T, wanted) if is_dual else (rows.T @ rows, rows.T @ wanted)

        def solve(penalty: float) -> Tensor:
            factor, failed = torch.linalg.cholesky_ex(gram + penalty * torch.eye(len(gram)))
            found = torch.zeros_like(sums) if failed else torch.cholesky_solve(sums, factor)
            return rows.T @ found if is_dual else found

        return solve

    cut = int(0.8 * len(design))
    solve = solver(design[:cut], targets[:cut])
    errors = {10.0**k: (design[cut:] @ solve(10.0**k) - targets[cut:]).norm() for k in range(1, 9)}
    weights = solver(design, targets)(min(errors, key=errors.get))
    return F.one_hot(((test @ projection).relu() @ weights).argmax(1)).float()


def logistic(data: Data, case: Case) -> Tensor:
    """Class-balanced, on all the training rows."""
    train, labels, test = _standardised(data, case)
    model = LogisticRegression(class_weight="balanced", max_iter=300).fit(train, labels)
    return torch.tensor(model.predict_proba(test)).float()
