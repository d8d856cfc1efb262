import math

import pytest
import torch
from toys import blobs, inputs_of, trained

from tceem_avalanche.experts.objectives import Gamblers
from tceem_avalanche.metrics import routing_error
from tceem_avalanche.state import declared_needs
from tceem_avalanche.streams.standard import split_digits

STREAM = blobs()
INPUTS = inputs_of(STREAM.test)


def test_a_committee_averages_members_that_differ():
    committee = trained(members=3).experts[0]
    each = torch.stack([member(INPUTS).softmax(1) for member in committee.members])
    assert len(each) == 3 and not torch.equal(each[0], each[1])
    torch.testing.assert_close(committee(INPUTS).softmax(1), each.mean(0))


def test_gamblers_loss():
    logits = torch.tensor([[0.5, 0.2, 0.3]]).log()
    assert Gamblers(0.75).loss(None, None, logits, torch.tensor([1])) == pytest.approx(
        -math.log(0.2 + 0.75 * 0.3)
    )


@pytest.mark.parametrize("options", ["", ":post_hoc=true"])
def test_not_mine_teaches_earlier_experts_of_later_tasks_and_says_so(options):
    stream, expert = split_digits().first(3), "mlp:hidden=32"
    ensemble = trained(stream, expert=expert, objective=f"not-mine{options}", selector="not-mine")
    plain, images = trained(stream, expert=expert, selector="msp"), inputs_of(stream.test)
    tasks = torch.repeat_interleave(torch.tensor(list(map(len, stream.test.values()))))
    errors = [routing_error(e.predict(images).scores, tasks) for e in (ensemble, plain)]
    assert errors[0] < errors[1] / 2
    assert declared_needs(ensemble) == ["revisits experts", "stored samples"]


def test_self_negatives_reject_turned_images():
    stream = split_digits()
    stream.train = {"2-3": stream.train["2-3"]}
    expert = trained(stream, expert="mlp:hidden=32", objective="self-negatives").experts[0]
    images = stream.test["2-3"].inputs
    own, turned = (
        (expert(x).argmax(1) == 2).float().mean() for x in (images, images.rot90(1, (2, 3)))
    )
    assert own < 0.1 and turned > 0.9


def test_outlier_exposure_lowers_confidence_on_noise():
    stream, noise = (
        split_digits().first(1),
        torch.rand(200, 1, 8, 8, generator=torch.Generator().manual_seed(0)),
    )
    plain, exposed = (
        trained(stream, expert="mlp:hidden=32", objective=o) for o in (None, "outlier-exposure")
    )
    assert (
        exposed.experts[0](noise).softmax(1).amax(1).mean()
        < plain.experts[0](noise).softmax(1).amax(1).mean() - 0.1
    )
