import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from toys import WIDTH

from tceem_avalanche import ExpertEnsemble, Samples
from tceem_avalanche.ensemble.familiarity import Familiarity, Ranks
from tceem_avalanche.ensemble.preconditions import ShiftAtMost
from tceem_avalanche.experts.architectures import NoExpert
from tceem_avalanche.inference.familiarity import Familiarities
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fitting import with_task

DIGITS = load_digits()
IMAGES, LABELS = torch.tensor(DIGITS.images[:, None] / 16).float(), torch.tensor(DIGITS.target) % 2


def fitted(inputs, labels, groups=None, **parts):
    expert = Expert(NoExpert()(2), torch.arange(2), NoExpert())
    samples = Samples(inputs, labels, groups=groups)
    return ExpertEnsemble.of(with_task(ExpertEnsemble(**parts).records, "a", samples, expert, 0))


def levels(held_out, scores):
    tests = Familiarities([[Familiarity(Ranks.of(held_out, len(held_out)))]], "cpu")
    return tests(scores[:, None], None)[:, 0]


@pytest.mark.parametrize("size", [20, 100, 1000])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand, lambda n: torch.rand(n).log()])
def test_a_level_rejects_no_more_than_its_share_on_average(size, draw):
    torch.manual_seed(0)
    found = torch.cat([levels(draw(size), draw(500)) for _ in range(200)])
    for level in 0.001, 0.01, 0.05, 0.3:
        share = (found < level).float().mean()
        assert share < 1.15 * level
        assert share > 0.6 * level or size * level < 10


@given(seed=st.integers(0, 999), size=st.integers(3, 50), values=st.integers(1, 50))
def test_familiarity_never_falls_as_the_score_rises(seed, size, values):
    held_out = torch.randint(values, (size,), generator=torch.Generator().manual_seed(seed)).float()
    found = levels(held_out, torch.linspace(-60, 60, 241))
    assert (found.diff() >= -1e-6).all() and found[0] >= 0 and found[-1] <= 1


@pytest.mark.parametrize("size", [75, 600])
def test_own_images_pass_and_gross_strangers_do_not(size):
    shares = []
    for seed in range(3):
        order = torch.randperm(len(IMAGES), generator=torch.Generator().manual_seed(seed))
        model, own = fitted(IMAGES[order[:size]], LABELS[order[:size]]), IMAGES[order[-300:]]
        shares.append(model.predict(own, min_familiarity=0.01).abstained.float().mean())
        for strangers in torch.rand(50, 1, 8, 8), 1 - own[:50], 0 * own[:1], 0 * own[:1] + 0.5:
            assert model.predict(strangers, min_familiarity=0.01).abstained.float().mean() > 0.95
    assert sum(shares) / 3 < 0.02


@pytest.mark.parametrize(("size", "width"), [(1000, 500), (600, 300), (300, 100)])
def test_the_level_holds_on_rows_that_vary_alike_in_all_directions(size, width):
    found = []
    for seed in range(6):
        rows = torch.randn(size + 500, width, generator=torch.Generator().manual_seed(seed))
        model = fitted(rows[:size], torch.arange(size) % 2, fusion="calibrated")
        found.append(model.predict(rows[size:]).familiarity)
    assert 0.015 < (torch.cat(found) < 0.05).float().mean() < 0.06


@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_tiny_task_beside_a_large_one_lets_no_stranger_in(size):
    sevens, others = IMAGES[DIGITS.target == 7], torch.tensor(DIGITS.target < 4)
    model = fitted(IMAGES[others][:200], LABELS[others][:200])
    model.adopt("tiny", NoExpert()(2), sevens[:size], torch.ones(size, dtype=torch.long))
    torch.manual_seed(0)
    for strangers in torch.rand(50, 1, 8, 8), 1 - sevens[:50]:
        assert model.predict(strangers, min_familiarity=0.01).abstained.float().mean() > 0.85
    if size == 8:
        assert model.predict(sevens[8:], min_familiarity=0.01).abstained.float().mean() < 0.2


def test_many_tiny_top_ups_flag_what_the_whole_domain_flags():
    torch.manual_seed(0)
    labels = torch.arange(900) % 2
    rows = torch.randn(900, 6) + 3 * labels[:, None] * torch.tensor([1, -1] * 3)
    records, expert = ExpertEnsemble().records, Expert(NoExpert()(2), torch.arange(2), NoExpert())
    for part in torch.arange(300).split(10):
        records = with_task(records, "a", Samples(rows[part], labels[part]), expert, 0)
    for model in ExpertEnsemble.of(records), fitted(rows[:300], labels[:300]):
        assert (model.predict(rows[300:]).familiarity < 0.05).float().mean() < 0.07
        assert (model.predict(rows[300:] + 4).familiarity < 0.05).float().mean() > 0.9


def test_a_value_in_columns_that_were_always_zero_is_unfamiliar():
    torch.manual_seed(0)
    rows = torch.nn.functional.pad(torch.randn(300, 4), (0, 2))
    model = fitted(rows[:200], torch.arange(200) % 2)
    changed = rows[200:] + torch.tensor([0, 0, 0, 0, 1e6, 1e-6])
    assert model.predict(changed, min_familiarity=0.05).abstained.all()


def test_new_subjects_pass_although_each_old_one_came_five_times():
    torch.manual_seed(0)
    subjects = torch.arange(60).repeat_interleave(5)
    frames = torch.randn(60, 80)[subjects] + 0.01 * torch.randn(300, 80)
    new = torch.randn(500, 80)
    rejected = [
        fitted(frames, subjects % 2, groups).predict(new, min_familiarity=0.05).abstained
        for groups in (subjects, None)
    ]
    assert rejected[0].float().mean() < 0.08 < 0.5 < rejected[1].float().mean()


def test_a_columns_unit_changes_no_familiarity():
    torch.manual_seed(0)
    rows, labels, units = (
        torch.randn(200, WIDTH),
        torch.arange(100) % 2,
        torch.logspace(-4, 6, WIDTH),
    )
    plain, scaled = (fitted(rows[:100] * u, labels).predict(rows[100:] * u) for u in (1, units))
    torch.testing.assert_close(plain.familiarity, scaled.familiarity, atol=1e-3, rtol=0)


def test_too_little_evidence_does_not_serve_new_data():
    def serves(learned, inputs):
        model = fitted(IMAGES[:learned:2], LABELS[:learned:2])
        return ShiftAtMost(0.2)(model, Samples(inputs))

    assert serves(1200, IMAGES[1:1200:2])
    assert not serves(1200, IMAGES[1:9:2])
    assert not serves(16, IMAGES[1:1200:2])
    assert not serves(1200, 1 - IMAGES[1:1200:2])
