"""Small subclasses that make Avalanche 0.6's baselines do what they say."""

from typing import Any

import torch
from avalanche.benchmarks import DatasetExperience
from avalanche.benchmarks.utils import concat_datasets
from avalanche.models.bic_model import BiasLayer
from avalanche.training.plugins import BiCPlugin, LwFPlugin, SynapticIntelligencePlugin
from torch.nn import functional as F
from torch.utils.data import DataLoader


class SynapticIntelligence(SynapticIntelligencePlugin):
    """On the CPU, Avalanche's saved weights alias the live ones, and SI silently equals Naive."""

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        _unalias(self.ewc_data[0])

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_iteration(strategy, **kwargs)
        _unalias(self.syn_data["old_theta"])


def _unalias(saved: dict[str, Any]) -> None:
    for weights in saved.values():
        weights.data = weights.data.clone()


class LwF(LwFPlugin):
    """Avalanche leaves the teacher in train mode, with its dropout on."""

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().after_training_exp(strategy, **kwargs)
        self.lwf.prev_model.eval()


class _EditableExperience(DatasetExperience):
    @property
    def dataset(self) -> Any:
        return self._dataset

    @dataset.setter
    def dataset(self, data: Any) -> None:
        self._dataset = data


class BiC(BiCPlugin):
    """Avalanche's assigns a read-only dataset, and gives MultiStepLR an argument it has lost.

    In domain-IL no class is old, so there is nothing to distil and the bias layer scales all
    logits alike: BiC then amounts to Replay on slightly less data.
    """

    def before_train_dataset_adaptation(self, strategy: Any, **kwargs: Any) -> None:
        editable = _EditableExperience.__new__(_EditableExperience)
        editable.__dict__.update(vars(strategy.experience))
        strategy.experience = editable
        super().before_train_dataset_adaptation(strategy, **kwargs)
        if len(editable.dataset) == 0:
            raise ValueError("BiC's validation buffer took the whole experience. Lower its memory.")

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        initial, previous, _ = self._classes_groups(strategy)
        if initial or previous:
            super().before_backward(strategy, **kwargs)

    def bias_correction_step(self, strategy: Any, **kwargs: Any) -> None:
        held_out = concat_datasets([buffer.buffer for buffer in self.val_buffer.values()])
        strategy.model.eval()
        with torch.no_grad():
            batches = [
                (strategy.model(inputs.to(strategy.device)), labels.to(strategy.device))
                for inputs, labels, *_ in DataLoader(held_out, strategy.train_mb_size, shuffle=True)
            ]
        layer = BiasLayer(strategy.adapted_dataset.targets.uniques).to(strategy.device)
        optimizer = torch.optim.SGD(layer.parameters(), lr=self.lr, momentum=0.9)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [50, 100, 150])
        for _ in range(self.stage_2_epochs):
            for logits, labels in batches:
                optimizer.zero_grad()
                (F.cross_entropy(layer(logits), labels) + 0.05 * layer.beta.sum() ** 2).backward()
                optimizer.step()
            schedule.step()
        self.bias_layer = layer.eval().requires_grad_(False)
