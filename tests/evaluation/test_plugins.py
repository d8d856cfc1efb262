import pytest
import torch
from toys import WIDTH, blobs, inputs_of, strategy

from tceem_avalanche import evaluation, metrics
from tceem_avalanche.evaluation.quiet import quiet_evaluator
from tceem_avalanche.state import nbytes

STREAM = blobs(noise=3)
INPUTS, TASKS = inputs_of(STREAM.test), torch.arange(3).repeat_interleave(60)
LABELS = torch.arange(180) % 2


def test_plugins_report_what_the_ensemble_gives_directly():
    evaluator = quiet_evaluator(
        evaluation.standard_metrics(),
        evaluation.routing_structure_metrics(),
        evaluation.abstention_metrics(),
        evaluation.expert_calibration_metrics(),
        evaluation.attack_detection_metrics(fdr=0.1),
    )
    learner, benchmark, matrix = strategy(evaluator=evaluator), STREAM.benchmark(), []
    for experience in benchmark.train_stream:
        learner.train(experience)
        results = learner.eval(benchmark.test_stream)
        matrix.append((learner.model(INPUTS).argmax(1) == LABELS).view(3, 60).double().mean(1))
    prediction = learner.model.predict(INPUTS)
    correct = prediction.labels == LABELS
    votes = torch.stack([expert(INPUTS).softmax(1) for expert in learner.model.experts])
    ece = metrics.expected_calibration_error
    expected = {
        "RoutingError_Stream": (prediction.tasks != TASKS).double().mean(),
        "TrueTaskAccuracy_Stream": (votes[TASKS, range(180)].argmax(1) == LABELS).double().mean(),
        "StreamBWT": (matrix[2][0] - matrix[0][0] + matrix[2][1] - matrix[1][1]) / 2,
        "TaskAUROC_Stream": metrics.task_auroc(prediction.scores, TASKS),
        "ECE_Stream": ece(prediction.confidence, correct),
        "Kalai0.9_Stream": metrics.kalai_score(correct, prediction.confidence < 0.9, 0.9),
        "MixedECE_Stream": sum(ece(v.amax(1), v.argmax(1) == LABELS) for v in votes) / 3,
        "TDR_Stream": metrics.pad_metrics(LABELS, prediction.log_probs.diff()[:, 0], fdr=0.1).tdr,
    }
    for name, value in expected.items():
        assert results[f"{name}/eval_phase/test_stream"] == pytest.approx(float(value), abs=1e-4), (
            name
        )
    assert results["RetainedBytes/train_phase/train_stream"] == evaluation.retained_bytes(learner)


def test_lofs_training_features_are_counted():
    sizes = []
    for size in 100, 300:
        learner = strategy(selector="lof")
        learner.train(blobs(1, size).benchmark().train_stream)
        sizes.append(evaluation.retained_bytes(learner) - nbytes(learner.model.tasks[0].sketches))
    assert sizes[1] - sizes[0] == 200 * (WIDTH + 2) * 4  # with a radius and a density each
