"""Small subclasses that make Avalanche 0.6's baselines do what they say."""

from typing import Any

import torch
from avalanche import training
from avalanche.benchmarks import DatasetExperience
from avalanche.benchmarks.utils import concat_datasets
from avalanche.models.bic_model import BiasLayer
from avalanche.training import plugins
from torch.nn import functional as F
from torch.utils.data import DataLoader, default_collate

from tceem_avalanche.baselines.regularisers import gradient


class LwF(plugins.LwFPlugin):
    """Avalanche leaves the teacher in train mode, with its dropout on."""

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().after_training_exp(strategy, **kwargs)
        self.lwf.prev_model.eval()


class GEMPlugin(plugins.GEMPlugin):
    """Avalanche's sends an experience's whole memory through the model at once."""

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        if self.memory_x:
            memories = zip(self.memory_x.values(), self.memory_y.values(), strict=True)
            self.G = torch.stack([_mean_gradient(strategy, *memory) for memory in memories])


def _mean_gradient(strategy: Any, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    strategy.optimizer.zero_grad()
    # Parts of about equal size, so that BatchNorm meets no single sample.
    parts = -(-len(labels) // strategy.train_mb_size)
    for x, y in zip(inputs.tensor_split(parts), labels.tensor_split(parts), strict=True):
        loss = strategy._criterion(strategy.model(x.to(strategy.device)), y.to(strategy.device))
        (loss * len(y) / len(labels)).backward()
    return torch.cat([gradient(weight).flatten() for weight in strategy.model.parameters()])


class AGEMPlugin(plugins.AGEMPlugin):
    """Avalanche's reads its memory in order, so a reference batch can hold one class."""

    def update_memory(self, dataset: Any, **kwargs: Any) -> None:
        kept = torch.randperm(len(dataset))[: self.patterns_per_experience]
        self.buffers.append(dataset.subset(kept.tolist()))

    def sample_from_memory(self) -> Any:
        memory: Any = torch.utils.data.ConcatDataset(self.buffers)
        rows = torch.randperm(len(memory))[: self.sample_size]
        return default_collate([memory[row] for row in rows.tolist()])


class DER(training.DER):
    """Avalanche's replays nothing while its buffer is smaller than a batch."""

    def _before_training_exp(self, **kwargs: Any) -> None:
        self.batch_size_mem = max(1, min(self.train_mb_size, len(self.storage_policy.buffer)))
        super()._before_training_exp(**kwargs)


class _EditableExperience(DatasetExperience):
    @property
    def dataset(self) -> Any:
        return self._dataset

    @dataset.setter
    def dataset(self, data: Any) -> None:
        self._dataset = data


class BiC(plugins.BiCPlugin):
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

    def make_distillation_loss(self, strategy: Any) -> torch.Tensor:
        """Avalanche's takes the softmax over the batch, and fails once a class has come twice."""
        initial, previous, _ = self._classes_groups(strategy)
        with torch.no_grad():
            wanted = self.bias_forward(self.model_old(strategy.mb_x))[:, initial + previous]
        found = strategy.mb_output[:, initial + previous]
        return F.cross_entropy(found / self.T, (wanted / self.T).softmax(1))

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
