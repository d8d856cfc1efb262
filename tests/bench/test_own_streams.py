"""The user's own benchmarks, metrics and plugins, and the training settings common to all."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import StreamAccuracy, accuracy_metrics
from torch.utils.data import TensorDataset
from toys import blobs, foreign_benchmark, write_images

from tceem_avalanche import TceemError, registry
from tceem_avalanche.bench import executors, run_experiment
from tceem_avalanche.bench.inputs import Inputs
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.experts.training import Training
from tceem_avalanche.streams import foreign
from tceem_avalanche.streams.catalogue import stream_specs
from tceem_avalanche.streams.standard import split_digits
from tceem_avalanche.streams.varied import augmented, benchmark_of, is_varied

CLASS_IL = blobs(size=20, class_il=True)
SOURCE = """
from toys import blobs, foreign_benchmark

def make(tasks: int = 3):
    "Blobs in a random order."
    return foreign_benchmark(blobs(tasks, 20, class_il=True), shuffle=True)

def broken():
    return 1 / 0
"""


def run(out, methods="tceem,replay", training=None, **settings):
    training = {"epochs": 2, "expert": "mlp:hidden=8", **(training or {})}
    frame = run_experiment(methods=methods, training=training, out=out, report=False, **settings)
    assert frame["error"].isna().all(), list(frame["error"])
    return frame


def loaded(given):
    return stream_specs(given)[0].load()


def contents(part):
    return [
        sorted(map(str, zip(s.inputs[:].tolist(), s.labels, strict=True))) for s in part.values()
    ]


@pytest.mark.parametrize("task_labels", [False, True])
def test_a_benchmark_keeps_its_samples_and_loses_its_task_labels(task_labels):
    stream = loaded(foreign_benchmark(CLASS_IL, task_labels=task_labels))
    assert contents(stream.train) == contents(CLASS_IL.train) and not is_varied(stream)
    assert contents(stream.test) == contents(CLASS_IL.test)
    assert [e.task_labels for e in stream.benchmark().test_stream] == [[0]] * 3


def plain(part, dtype=torch.float32):
    return [AvalancheDataset([TensorDataset(s.inputs.to(dtype), s.labels)]) for s in part.values()]


@pytest.mark.parametrize("class_il", [False, True])
def test_one_test_set_for_all_is_divided_where_the_classes_allow_it(class_il, tmp_path):
    stream = blobs(size=20, class_il=class_il)
    first, *rest = plain(stream.test, torch.float64)
    whole = first.concat(rest[0]).concat(rest[1])
    benchmark = benchmark_from_datasets(train=plain(stream.train, torch.float64), test=[whole])
    assert len(loaded(benchmark).test) == (3 if class_il else 1)
    frame = run(tmp_path, "tceem,replay,ncm", streams={"mine": benchmark})
    assert frame["accuracy"][0] > 0.9 and frame["unseen_accuracy"].isna().all()
    assert set(frame["stream"]) == {"mine"} and frame["bwt"].notna().all() == class_il


def test_our_own_benchmark_object_gives_what_its_name_does(tmp_path):
    frames = [
        run(tmp_path, streams=given, experiences=2)[["accuracy", "ece", "order"]]
        for given in ("split-digits", split_digits().benchmark())
    ]
    assert frames[0].equals(frames[1])


def test_a_benchmark_too_large_to_hold_gives_the_same(tmp_path, monkeypatch):
    settings = {"streams": foreign_benchmark(CLASS_IL), "split": "validation"}
    held = run(tmp_path / "held", **settings)
    monkeypatch.setattr(foreign, "IN_MEMORY_BYTES", 0)
    assert run(tmp_path / "lazy", **settings)["ece"].equals(held["ece"])


def test_a_function_or_a_plugin_is_a_stream_and_resumes(tmp_path, monkeypatch, cli):
    (tmp_path / "my_streams.py").write_text(SOURCE)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    (info / "entry_points.txt").write_text("[tceem_avalanche.streams]\nblobs = my_streams:make")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "entries", registry.entries.__wrapped__)
    runs, execute = [], executors.execute
    monkeypatch.setattr(executors, "execute", lambda run: runs.append(run) or execute(run))
    for _ in range(2):
        frame = run(tmp_path, "naive", streams=["my_streams:make:tasks=2", "blobs:tasks=2"])
    assert len(runs) == 2 and frame["ece"].nunique() == 1
    assert list(frame["order"]) == ["experience-0, experience-1"] * 2
    with pytest.raises(TceemError, match=r"ZeroDivisionError.*my_streams.py, line 9"):
        run(tmp_path, streams="my_streams:broken")


class Log(SupervisedPlugin):
    """Appends to a file, since each run has a copy of its own."""

    def __init__(self, file, expression):
        super().__init__()
        self.file, self.expression = str(file), expression

    def before_forward(self, strategy, **kwargs):
        with Path(self.file).open("a") as file:
            print(float(self.expression(strategy)), file=file)


def test_own_metrics_become_columns_and_own_plugins_see_every_method_train(tmp_path):
    settings = {"streams": foreign_benchmark(blobs(size=20, class_il=True, noise=3))}
    frame = run(
        tmp_path,
        "tceem:ncm,tceem:kmeans,naive",
        metrics=[StreamAccuracy(), lambda: accuracy_metrics(epoch=True)],
        plugins=Log(tmp_path / "log", lambda strategy: 1),
        **settings,
    )
    assert list(frame["Top1_Acc_Stream"]) == pytest.approx(list(frame["weighted_accuracy"]))
    assert frame["Top1_Acc_Epoch/train_phase/train_stream"].notna().all()
    assert len(np.loadtxt(tmp_path / "log")) == 3 * 3 * 2  # methods, experiences, steps
    with pytest.raises(TceemError, match="not an Avalanche PluginMetric"):
        run(tmp_path, metrics="builtins:dict", **settings)


def test_a_benchmarks_augmentation_reaches_the_training_of_every_method_only(tmp_path):
    benchmark = foreign_benchmark(CLASS_IL, train_transform=lambda x: x + 100 + torch.rand(()))
    stream = loaded(benchmark)
    assert contents(stream.train) == contents(CLASS_IL.train)
    part = next(iter(stream.for_validation().train.values()))
    assert all((part.view(row) - part.inputs[row]).std() < 1e-4 for row in range(len(part)))
    run(tmp_path, streams=benchmark, plugins=Log(tmp_path / "log", lambda s: s.mb_x.min()))
    assert (seen := np.loadtxt(tmp_path / "log")).min() > 90 and len(seen) == 12


def test_the_cosine_schedule_starts_anew_in_each_experience_for_every_method(tmp_path):
    log = Log(tmp_path / "log", lambda strategy: strategy.optimizer.param_groups[0]["lr"])
    training = {"schedule": "cosine", "optimizer": "adamw", "epochs": 3, "lr": 0.2}
    run(tmp_path, "tceem,naive,expert-gate:code=2", training, streams=blobs(2, 20), plugins=log)
    expected = [0.1 * (1 + math.cos(math.pi * epoch / 3)) for epoch in range(3)]
    assert list(np.loadtxt(tmp_path / "log")) == pytest.approx(expected * 2 * 3)


def test_adamw_decays_a_weight_that_has_no_gradient():
    weight = torch.nn.Parameter(torch.ones(1))
    weight.grad = torch.zeros(1)
    Training(optimizer="adamw", lr=0.1, weight_decay=0.5).make_optimizer([weight]).step()
    assert weight.item() == pytest.approx(0.95)


@pytest.mark.parametrize("flips", [False, True])
def test_a_small_image_is_shifted_by_a_pixel_at_most_and_only_in_training(flips):
    stream = split_digits().first(1)
    dataset = benchmark_of(augmented(stream, flips)).train_stream[0].dataset
    image = stream.train["0-1"].inputs[1]
    shifts = torch.nn.functional.pad(image, (1,) * 4, "replicate").unfold(1, 8, 1).unfold(2, 8, 1)
    expected = {str(crop.tolist()) for crop in shifts.flatten(0, 2)}
    expected |= {str(crop.flip(1).tolist()) for crop in shifts.flatten(0, 2) if flips}
    torch.manual_seed(0)
    assert {str(dataset.train()[1][0][0].tolist()) for _ in range(200)} == expected
    assert torch.equal(dataset.eval()[1][0], image)


def test_augmented_photos_pass_through_the_backbone_for_every_method(tmp_path):
    write_images(tmp_path / "data/a", side=80, count=5)
    run(
        tmp_path,
        "tceem,naive,ncm",
        {"augment": "standard", "expert": "auto"},
        streams=tmp_path / "data",
        backbone="test_resnet:pretrained=false",
        size=72,
        plugins=Log(tmp_path / "log", lambda strategy: strategy.mb_x.std(0).sum()),
    )
    assert len(set(np.loadtxt(tmp_path / "log")[:4])) > 2


def test_a_tables_columns_are_standardised_and_filled_by_the_first_experience():
    stream = blobs(2, 4)
    nan = math.nan
    stream.train["a"].inputs = torch.tensor([[1e3, 5], [3e3, 5], [nan, 5], [nan, nan]])
    for source in stream.train["b"], *stream.test.values():
        source.inputs = torch.tensor([[5e3, nan], [nan, 15]] * 2)
    stream.train["a"].preprocessing = {"columns": [{"name": "x"}, {"name": "y"}]}
    (inputs := Inputs(stream, "cpu", Cache(0))).standardise_table()
    assert inputs.stream.train["a"].inputs.tolist() == [[-1, 0], [1, 0], [0, 0], [0, 0]]
    assert inputs.stream.test["b"].inputs[:2].tolist() == [[3, 0], [0, 2]]
