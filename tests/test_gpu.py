"""What the rest of the suite checks on the CPU gives the same on a GPU, where there is one."""

import pytest
import torch
from toys import write_images

from tceem_avalanche import ExpertEnsemble, learn
from tceem_avalanche.baselines import BASELINES
from tceem_avalanche.bench import run_experiment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BACKBONE = "timm/test_vit:pretrained=false"
ON_A_BACKBONE = [name for name, one in BASELINES.items() if one.reads == "backbone" or one.adapt]


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate("ab"):
        write_images(tmp_path / "photos" / name, domain=number, side=80)
    return tmp_path / "photos"


def on_both(method, out, **settings):
    frames = [
        run_experiment(methods=method, device=device, out=out / device, report=False, **settings)
        for device in ("cpu", "cuda")
    ]
    assert all(frame["error"].isna().all() for frame in frames), frames[1]["error"].item()
    return [frame.iloc[0] for frame in frames]


@pytest.mark.parametrize("method", ["tceem", *(n for n in BASELINES if n not in ON_A_BACKBONE)])
def test_a_method_learns_digits_as_on_the_cpu(method, tmp_path):
    cpu, gpu = on_both(method, tmp_path, experiences=2, training={"epochs": 5})
    assert gpu["accuracy"] == pytest.approx(cpu["accuracy"], abs=0.05)


@pytest.mark.parametrize("name", ["tceem", "replay", *ON_A_BACKBONE])
def test_a_method_trains_on_augmented_photos(name, photos, tmp_path):
    method = f"{name}:augment=standard:epochs=2" + ":width=50" * (name == "ranpac")
    cpu, gpu = on_both(method, tmp_path, streams=photos, backbone=BACKBONE, size=32)
    assert gpu["retained_bytes"] == pytest.approx(cpu["retained_bytes"], rel=0.1)


def test_a_model_from_a_gpu_answers_alike_on_the_cpu(photos, tmp_path):
    learn(file := tmp_path / "model", photos / "a", backbone=BACKBONE, size=32, device="cuda")
    gpu, cpu = ExpertEnsemble.load(file, device="cuda"), ExpertEnsemble.load(file)
    images = torch.rand(8, *cpu.input_shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        gpu(images).softmax(1).cpu(), cpu(images).softmax(1), atol=0.1, rtol=0
    )
