"""What a record measures on its held-out samples."""

import pytest
import torch
from sklearn.datasets import load_digits

from tceem_avalanche import ExpertEnsemble, defaults, learn
from tceem_avalanche.learning.trial import expert_share
from tceem_avalanche.selectors.ncm import NearestClassMean


def test_the_experts_share_is_its_smoothed_share_of_the_samples_that_it_alone_explains(monkeypatch):
    monkeypatch.setattr(defaults, "PRIOR_SAMPLES", 20)
    experts = (torch.arange(80) < 66).float()
    assert expert_share(experts, 1 - experts, 0.2) == pytest.approx((66 + 4) / 100)
    assert expert_share(experts, experts, 0.2) == pytest.approx(0.2)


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
