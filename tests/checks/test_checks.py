import re

import pytest
import torch

from tceem_avalanche import InDomainModel, Selector, check_selector, registry
from tceem_avalanche.checks import CHECKS, run_checks
from tceem_avalanche.errors import PluginError
from tceem_avalanche.selectors.ridge import Ridge
from tceem_avalanche.state import declared_needs

SPECS = [
    *(
        name
        for name, found in registry.entries("selectors").items()
        if found[0].dist.name == "tceem-avalanche"
    ),
    *(f"energy:calibration={c}" for c in ("temperature", "isotonic", "affine", "percentile")),
    "reconstruction:normalise=true",
]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("spec", SPECS)
def test_every_built_in_passes(spec, check):
    check(spec.replace("ranpac", "ranpac:size=200"))


def centre(self, samples):
    self.centre = samples.features.mean(0)


def distance(self, samples):
    return (samples.features - self.centre).norm(dim=1)


def unseeded(self, samples):
    generator = torch.Generator()
    generator.seed()
    self.centre = samples.features.mean(0) + 0.1 * torch.randn(
        samples.features.shape[1], generator=generator
    )


def mutating(self, samples):
    centre(self, samples)
    samples.features.mul_(2)


def unsaveable(self, samples):
    centre(self, samples)
    self.function = distance


FAULTS = {
    "shape": {"score": lambda self, s: -distance(self, s)[:, None]},
    "finite_scores": {"score": lambda self, s: (-distance(self, s)).exp().log()},
    "separates_easy_tasks": {"score": distance},
    "separates_easy_classes": {"class_scores": lambda self, s: s.features[:, :2] * 0},
    "seeding": {"fit": unseeded},
    "batch_independence": {"score": lambda self, s: -distance(self, s) / s.features.abs().mean()},
    "one_class_tasks": {"fit": lambda self, s: centre(self, s) or s.classes[1]},
    "tiny_tasks": {"fit": lambda self, s: centre(self, s) or s.features[20]},
    "constant_features": {
        "fit": lambda self, s: setattr(self, "centre", s.features.mean(0) / s.features.std(0))
    },
    "no_mutation": {"fit": mutating},
    "state_round_trip": {"fit": unsaveable},
}


def selector(**methods):
    return type(
        "Mine",
        (InDomainModel,),
        {"fit": centre, "score": lambda self, s: -distance(self, s), **methods},
    )


class NeverForgets(Ridge):
    def keep(self, tasks):
        pass


@pytest.mark.parametrize(
    "chosen", [lambda kept: range(len(kept)), lambda kept: range(-len(kept), 0), reversed]
)
def test_keeping_the_wrong_tasks_is_caught(chosen):
    class Means(Selector):
        means = ()

        def add_task(self, samples):
            self.means = [*self.means, samples.features.mean(0)]

        def score(self, samples):
            return -torch.cdist(samples.features, torch.stack(self.means))

        def keep(self, tasks):
            self.means = [self.means[task] for task in chosen(tasks)]

    assert [name for name, failure in run_checks(Means) if failure] == ["forgetting"]


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_catches_its_fault_and_says_what_to_fix(check):
    name = check.__name__
    faulty = NeverForgets if name == "forgetting" else selector(**FAULTS[name])
    assert check.__doc__ in dict(run_checks(faulty))[name]


def test_a_plain_bug_is_told_once_with_its_line():
    first, *others = (r.failure for r in run_checks(selector(fit=lambda self, s: s.feature)))
    assert re.fullmatch(r"AttributeError: .*'feature' \(test_checks\.py, line \d+\)\.", first)
    assert set(others) == {"Not run: fix shape first."}


def test_a_single_need_is_not_read_letter_by_letter():
    assert declared_needs(selector(needs="stored samples")()) == ["stored samples"]


def test_check_selector_raises_only_on_failure(cli):
    assert len(check_selector(selector())) == len(CHECKS)
    with pytest.raises(PluginError, match="negate a distance"):
        check_selector(selector(score=distance))
    assert cli("check-selector", "lof:neighbors=5").stdout.count("ok ") == len(CHECKS)
