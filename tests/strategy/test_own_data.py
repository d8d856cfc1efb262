"""Avalanche users' own datasets, in the forms in which they come."""

import pytest
import torch
from avalanche.benchmarks import benchmark_from_datasets, split_online_stream
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.evaluation.metrics import topk_acc_metrics
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from toys import WIDTH, accuracy, blobs, foreign_benchmark, inputs_of, outputs, strategy, trained

from tceem_avalanche import ExpertEnsemble, Features, TceemError
from tceem_avalanche.evaluation import routing_metrics, standard_metrics
from tceem_avalanche.evaluation.quiet import quiet_evaluator, without_deprecations
from tceem_avalanche.features import pretrained
from tceem_avalanche.state import contents, walk
from tceem_avalanche.streams.stream import Stream

STREAM = blobs(class_il=True)
LABELS = torch.arange(480) % 6
IS_TEST = torch.arange(480) >= 360


def benchmark(inputs, labels=LABELS, collate=None, row=lambda x, y: (x, y)):
    """Three experiences of two classes."""

    def part(chosen):
        masks = (chosen & (task == LABELS // 2) for task in range(3))
        rows = ([row(inputs[i], labels[i]) for i in mask.nonzero()[:, 0]] for mask in masks)
        return [AvalancheDataset([own], collate_fn=collate) for own in rows]

    return benchmark_from_datasets(train=part(~IS_TEST), test=part(IS_TEST))


def score(data, **options):
    learner = strategy(evaluator=quiet_evaluator(standard_metrics()), **options)
    learner.train(data.train_stream)
    return learner.eval(data.test_stream)["Top1_Acc_Stream/eval_phase/test_stream"], learner.model


def table():
    torch.manual_seed(0)
    return 2 * torch.randn(6, WIDTH)[LABELS] + 0.5 * torch.randn(480, WIDTH)


@pytest.mark.parametrize("kind", [torch.int8, torch.uint8, torch.int16, torch.int32])
def test_labels_of_any_width_give_the_same_model(kind):
    found, expected = (score(benchmark(table(), LABELS.to(k)))[1] for k in (kind, torch.long))
    assert torch.equal(found(table()), expected(table()))


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    "convert", [torch.Tensor.double, torch.Tensor.half, lambda x: (128 + 16 * x).byte()]
)
def test_inputs_of_other_types_train_and_survive_saving(convert, own, tmp_path):
    inputs, expert = convert(table()), (lambda n: nn.Linear(WIDTH, n)) if own else "mlp:hidden=8"
    share, model = score(benchmark(inputs), expert=expert, fusion="hard", train_epochs=20)
    assert share > 0.9
    model.save(tmp_path)
    assert torch.equal(ExpertEnsemble.load(tmp_path, expert=expert)(inputs), model(inputs))


def test_an_expert_in_double_precision_keeps_its_inputs():
    model = score(benchmark(table().double()), expert=lambda n: nn.Linear(WIDTH, n).double())[1]
    assert model.experts[0](table().double()).dtype == torch.float64


def test_the_selector_and_the_expert_both_see_what_collate_fn_makes():
    def collate(rows):
        return default_collate([(row["x"] / 50 - 3, row["y"]) for row in rows])

    odd = benchmark(50 * (table() + 3), collate=collate, row=lambda x, y: {"x": x, "y": y})
    found, expected = (score(data, fusion="hard")[1] for data in (odd, benchmark(table())))
    torch.testing.assert_close(found(table()).exp(), expected(table()).exp(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda x, y: {"x": x, "y": y}, "give the dataset a collate_fn"),
        (lambda x, y: (x, f"class {y}"), "must be class numbers, not such as 'class 0'"),
        (lambda x, y: (x[: 3 + y], y), "pad them in the dataset's collate_fn"),
        (lambda x, y: (x, torch.stack([y, y])), "Multi-label"),
    ],
)
def test_rows_that_cannot_be_learned_are_explained(row, message):
    with pytest.raises(TceemError, match=message):
        score(benchmark(table(), row=row))


def tokens():
    """Each class has ten words of its own, among filler words. The id 0 is for padding."""
    torch.manual_seed(0)
    words, lengths = 1 + torch.randperm(99), torch.randint(8, 20, (480,))
    own, filler = (
        10 * LABELS[:, None] + torch.randint(10, (480, 20)),
        torch.randint(60, 99, (480, 20)),
    )
    rows = words[own.where(torch.rand(480, 20) < 0.7, filler)]
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def bag(classes):
    return nn.Sequential(nn.EmbeddingBag(100, 16, padding_idx=0), nn.Linear(16, classes))


def padded_by_length(rows):
    rows = sorted(rows, key=lambda row: -len(row[0]))
    return [pad_sequence([x for x, _ in rows], batch_first=True), torch.stack([y for _, y in rows])]


def test_sequences_that_collate_fn_pads_and_sorts(tmp_path):
    share, model = score(benchmark(tokens(), collate=padded_by_length), expert=bag)
    assert share > 0.9 and model.input_shape == (-1,)
    model.save(tmp_path)
    inputs = pad_sequence(tokens()[:9], batch_first=True)
    assert torch.equal(ExpertEnsemble.load(tmp_path, expert=bag)(inputs), model(inputs))


@pytest.mark.parametrize("shape", [(9, 80), (1, 40, 80)], ids=["windows", "spectrograms"])
def test_signals_need_no_backbone(shape, monkeypatch):
    monkeypatch.delattr(pretrained, "timm_network")
    torch.manual_seed(0)
    angles = (0.3 + 0.4 * LABELS[:, None]) * torch.arange(80) + 7 * torch.rand(480, 1)
    inputs = angles.sin().view(480, *[1] * (len(shape) - 1), 80) + 0.3 * torch.randn(480, *shape)

    def expert(classes):
        filters = nn.Flatten(1, -2), nn.Conv1d(shape[-2], 8, 9), nn.ReLU(), nn.AdaptiveAvgPool1d(1)
        return nn.Sequential(*filters, nn.Flatten(), nn.Linear(8, classes))

    assert score(benchmark(inputs), expert=expert)[0] > 0.9


class Blind(Features):
    def __call__(self, inputs):
        return (1e4 * inputs).sin()


@pytest.mark.parametrize(("features", "gives_way"), [(Blind(), True), ("pixels", False)])
def test_features_that_are_plainly_worse_than_the_experts_do_not_decide(features, gives_way):
    share, model = score(benchmark(table()), features=features)
    assert share > 0.95
    assert any(task.fallback and task.fallback.is_needed for task in model.tasks) == gives_way


def test_an_expert_that_only_memorises_does_not_take_over():
    def large(classes):
        return nn.Sequential(nn.Linear(WIDTH, 300), nn.ReLU(), nn.Linear(300, classes))

    torch.manual_seed(0)
    model = score(benchmark(torch.randn(480, WIDTH)), expert=large, train_epochs=25)[1]
    assert [task.fallback.is_needed for task in model.tasks] == [False] * 3


def test_top_k_accuracy_can_be_logged_while_an_expert_has_fewer_classes():
    learner = strategy(evaluator=quiet_evaluator(topk_acc_metrics(top_k=5, epoch=True)))
    results = learner.train(foreign_benchmark(STREAM).train_stream)
    assert [value for name, value in results.items() if name.startswith("Topk_5")] == [1.0]


def test_test_sets_are_matched_to_the_tasks_of_their_own_benchmark(tmp_path):
    data = benchmark(table())
    months = [
        benchmark_from_datasets(train=[train.dataset], test=[test.dataset])
        for train, test in zip(data.train_stream, data.test_stream, strict=True)
    ]
    first = strategy(expert="mlp:hidden=8")
    for month in months[:2]:
        first.train(month.train_stream)
    first.model.save(tmp_path)
    for month, expected in zip(months, [[0.0], [0.0], []], strict=True):
        evaluator = quiet_evaluator(routing_metrics())
        learner = strategy(ensemble=ExpertEnsemble.load(tmp_path), evaluator=evaluator)
        results = learner.eval(month.test_stream)
        assert [v for name, v in results.items() if "RoutingError_Stream" in name] == expected


def test_forgetting_counts_each_test_set_of_a_domain_from_its_own_task():
    noisy = blobs(noise=3)
    test = {"a day": noisy.test["a"], "a night": noisy.train["a"], "b": noisy.test["b"]}
    stream = Stream(noisy.train, test, noisy.classes, {"a day": "a", "a night": "a"})
    learner, data, shares = (
        strategy(evaluator=quiet_evaluator(standard_metrics())),
        stream.benchmark(),
        [],
    )
    for experience in data.train_stream:
        learner.train(experience)
        results = learner.eval(data.test_stream)
        shares.append(
            [(learner.model(s.inputs).argmax(1) == s.labels).float().mean() for s in test.values()]
        )
    lost = [float(shares[then][row] - shares[2][row]) for row, then in enumerate([0, 0, 1])]
    assert any(lost)
    assert results["StreamForgetting/eval_phase/test_stream"] == pytest.approx(
        sum(lost) / 3, abs=1e-6
    )
    assert results["StreamBWT/eval_phase/test_stream"] == pytest.approx(-sum(lost) / 3, abs=1e-6)


def test_forgetting_is_seen_after_tasks_are_merged():
    inputs, labels = table()[LABELS < 2], LABELS[LABELS < 2]
    sets = [AvalancheDataset([list(zip(inputs, own, strict=True))]) for own in (labels, 1 - labels)]
    data, evaluator = (
        benchmark_from_datasets(train=sets, test=sets),
        quiet_evaluator(standard_metrics()),
    )
    learner, shares = strategy(max_experts=1, evaluator=evaluator), []
    for experience in data.train_stream:
        learner.train(experience)
        results = learner.eval(data.test_stream)
        shares.append(float((learner.model(inputs).argmax(1) == labels).float().mean()))
    assert shares[0] > shares[1]
    assert results["StreamForgetting/eval_phase/test_stream"] == pytest.approx(
        shares[0] - shares[1]
    )


@pytest.mark.parametrize("size", [10, 7])
def test_an_online_stream_makes_one_task_for_each_original_experience(size):
    data, learner = (
        foreign_benchmark(STREAM),
        strategy(evaluator=quiet_evaluator(routing_metrics())),
    )
    with without_deprecations():
        for number, part in enumerate(split_online_stream(data.train_stream, size, seed=0)):
            learner.train(part)
            if number == 3:
                assert [task.size for task in learner.model.tasks] == [4 * size]
    assert [(t.name, t.size) for t in learner.model.tasks] == [
        (f"experience-{n}", 60) for n in range(3)
    ]
    assert accuracy(learner.model, STREAM) > 0.95
    assert learner.eval(data.test_stream)["RoutingError_Stream/eval_phase/test_stream"] < 0.05
    assert not any(isinstance(held, AvalancheDataset) for held in walk(learner, contents))


def test_an_experience_that_names_a_task_tops_it_up():
    ensemble = trained(STREAM.first(2))
    more = Stream({"a": STREAM.train["c"]}, {"a": STREAM.test["c"]}, STREAM.classes).benchmark()
    learner = strategy(ensemble=ensemble)
    for _ in range(2):  # the same data again adds nothing
        learner.train(more.train_stream)
    assert ensemble.task_names == ["a", "b"] and len(ensemble.tasks) == 3
    assert (outputs(learner, more.test_stream).argmax(1) == STREAM.test["c"].labels).all()
    found = ensemble.predict(inputs_of(STREAM.test))
    assert (found.tasks == torch.tensor([0, 1, 0]).repeat_interleave(60)).float().mean() > 0.97
    torch.testing.assert_close(found.membership.sum(1), torch.ones(180))
    ensemble.forget("a")
    assert [task.name for task in ensemble.tasks] == ["b"]
