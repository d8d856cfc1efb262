import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

SCRIPT = """
import sys, torch
from second_device import DEVICE, FAULTS, InUse, Remote
from toys import blobs, inputs_of, strategy, trained
from tceem_avalanche import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import AccuracyAtLeast
from tceem_avalanche.evaluation import standard_metrics
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.streams.standard import split_digits

def plain(parameters):
    return torch.optim.SGD(parameters, 0.1, foreach=False)

cases = [
    (split_digits().first(2), {"precondition": AccuracyAtLeast(1)}),
    (blobs(class_il=True), {"train_epochs": 2}),
    (blobs(12, size=8), {"selector": "subspace"}),
    *((blobs(2), {"selector": name}) for name in ["lof", "kmeans", "ridge", "fecam"]),
    (blobs(2), {"selector": "energy:calibration=isotonic", "objective": "gamblers"}),
    (blobs(2), {"selector": "mahalanobis", "features": "pca:rank=4"}),
]
for stream, parts in cases:
    options = {"expert": "mlp:hidden=8", "optimizer": plain, "train_epochs": 1, **parts}
    inputs, benchmark = inputs_of(stream.test), stream.benchmark()
    expected = trained(stream, **options).predict(inputs).labels
    with InUse():
        learner = strategy(device=DEVICE, evaluator=quiet_evaluator(standard_metrics()), **options)
        learner.train(benchmark.train_stream)
        learner.eval(benchmark.test_stream)
        learner.model.save(sys.argv[1])
        for model in learner.model, ExpertEnsemble.load(sys.argv[1], device=DEVICE):
            labels = model.predict(inputs).labels
            assert isinstance(labels, Remote)
            assert (labels.cpu() == expected).float().mean() > 0.95, parts
assert not FAULTS, "\\n".join(sorted(FAULTS))
with InUse():
    torch.ones(2, device=DEVICE).double() + torch.ones(2)
assert len(FAULTS) == 2
"""


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot define a device in Python",
)
def test_training_evaluating_and_loading_keep_to_a_second_device(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "model"]
    done = subprocess.run(
        command, cwd=Path(__file__).parent / "support", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
