"""What a record measures on its held-out samples."""

import pytest
import torch
from sklearn.datasets import load_digits

from tceem_avalanche import ExpertEnsemble, defaults, learn
from tceem_avalanche.features.oriented import SecondOrder
from tceem_avalanche.learning import summary
from tceem_avalanche.learning.trial import expert_share
from tceem_avalanche.selectors.ncm import NearestClassMean


def sure(*probabilities):
    """Two classes, of which the first is the true one."""
    first = torch.tensor(probabilities)
    return torch.stack([first, 1 - first], 1)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (3, 1), (0, 20), (95, 5)])
def test_the_experts_share_is_the_mean_of_a_beta_distribution(wins, losses):
    """On each sample one side is sure and right, and the other sure and wrong, or both agree."""
    right = [1.0] * wins + [0.0] * losses
    experts, others = sure(*right, 0.7), sure(*(1 - one for one in right), 0.7)
    found = expert_share(experts, others, torch.zeros(len(experts), dtype=torch.long), 0.2)
    assert found == pytest.approx((1 + wins) / (5 + wins + losses), abs=1e-3)


def test_confidence_is_true_on_a_table_of_yes_and_no():
    generator = torch.Generator().manual_seed(0)
    answers = torch.rand(2500, 8, generator=generator) < 0.5
    labels = answers[:, :3].sum(1).gt(1) ^ (torch.rand(2500, generator=generator) < 0.05)
    learn(model := ExpertEnsemble(), answers[:1500].float(), labels[:1500].long())
    found = model.predict(answers[1500:].float())
    assert model.tasks[0].temperature < 1
    assert float(found.confidence.mean()) == pytest.approx(
        model.tasks[0].held_out_accuracy, abs=0.02
    )


def test_held_out_accuracy_owes_nothing_to_subjects_that_an_earlier_domain_has():
    generator = torch.Generator().manual_seed(0)
    subjects, labels = torch.randn(150, 30, generator=generator), torch.arange(150) % 2
    model = ExpertEnsemble()
    for day in "ab":
        visits = subjects + 0.01 * torch.randn(subjects.shape, generator=generator)
        learn(model, visits, labels, domain=day, epochs=2)
    assert model.tasks[1].held_out == 30 and model.tasks[1].held_out_accuracy < 0.75


def test_a_domain_fits_its_selector_once_and_once_for_each_fold(monkeypatch):
    sizes, fit = [], NearestClassMean.fit
    monkeypatch.setattr(NearestClassMean, "fit", lambda m, s: sizes.append(len(s)) or fit(m, s))
    digits = load_digits()
    learn(ExpertEnsemble("ncm"), digits.data[:100], digits.target[:100], epochs=1)
    assert sizes == [100, 80, 80, 80, 80, 80]


def test_of_large_classes_only_a_part_passes_the_features(monkeypatch):
    monkeypatch.setattr(summary, "_FITTED_ONCE", 500)
    monkeypatch.setattr(defaults, "CLASS_ROWS", 150)
    rows, describe = [], SecondOrder.__call__
    monkeypatch.setattr(SecondOrder, "__call__", lambda f, x: rows.append(len(x)) or describe(f, x))
    digits = load_digits()
    images, labels = torch.tensor(digits.images).float() / 16, torch.tensor(digits.target) % 2
    learn(model := ExpertEnsemble(), images[:1500], labels[:1500], expert="mlp:hidden=8")
    (task,) = model.tasks
    summarised = int(task.statistics[0][2].counts.sum())
    assert 200 < summarised <= 300 and sum(rows) < summarised + task.held_out + 20
    assert task.class_counts.tolist() == labels[:1500].bincount().tolist()
    assert (model.predict(images[1500:]).labels == labels[1500:]).float().mean() > 0.9
