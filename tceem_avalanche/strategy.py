"""The Avalanche strategy."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from avalanche.models import MultiTaskModule
from avalanche.training import plugins
from torch import Tensor, nn
from torch.optim import Optimizer

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble import growing, merging
from tceem_avalanche.ensemble.fusion import spread, without_never
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import Precondition, is_served
from tceem_avalanche.errors import TceemError
from tceem_avalanche.evaluation.template import EnsembleEvaluation
from tceem_avalanche.experts.architectures import Architecture, as_expert_factory
from tceem_avalanche.experts.first_pass import FirstPass
from tceem_avalanche.experts.modules import Head, as_one
from tceem_avalanche.experts.optimizers import OptimizerSpec, optimizer_for
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.loading import batched, fit_for_batch_norm, remembered
from tceem_avalanche.streams.naming import describe_inputs, require_same_classes
from tceem_avalanche.streams.reading import read_samples

#: Each of these reaches for the weights of one model that lives through all experiences.
_ONE_MODEL_PLUGINS = plugins.EWCPlugin, plugins.MASPlugin, plugins.RWalkPlugin, plugins.LFLPlugin


class TaskConditionedEnsemble(EnsembleEvaluation):
    """Per experience, train a fresh expert, add its task to the selector, and freeze both.

    `strategy.model` is the `ExpertEnsemble`. Other keyword arguments, such as `criterion`,
    `plugins`, `evaluator`, `eval_every` and `device`, are those of any Avalanche strategy.

    Parameters
    ----------
    expert : ``(num_classes) -> nn.Module`` that returns logits, or a registered name.
    optimizer : ``(parameters) -> Optimizer``; Adam at 1e-3 by default. An optimizer object is
        handed each new expert's parameters, so that a scheduler can stay bound to it.
    selector, features, fusion, objective : see `ExpertEnsemble`.
    ensemble : one to continue, in place of those four.
    members : experts per task. With more than one, each trains on a bootstrap sample.
    precondition : skips an experience that the ensemble serves already.
    max_experts : beyond this number, the closest two are merged.
    seed : with a task's name, fixes its random numbers. By default, torch's initial seed.
    cache : keeps training features too, for other strategies on the same stream.
    """

    adapted_dataset: Any

    def __init__(
        self,
        *,
        expert: Callable[[int], nn.Module] | str | None = None,
        optimizer: OptimizerSpec = None,
        selector: Any = None,
        features: Any = None,
        fusion: Any = None,
        objective: Any = None,
        ensemble: ExpertEnsemble | None = None,
        members: int = 1,
        precondition: Precondition | None = None,
        max_experts: int | None = None,
        seed: int | None = None,
        cache: Cache | None = None,
        train_epochs: int = 4,
        train_mb_size: int = 128,
        eval_mb_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        self.make_expert = as_expert_factory(None if "model" in kwargs else expert)
        parts = {
            "selector": selector,
            "features": features,
            "fusion": fusion,
            "objective": objective,
        }
        parts = {name: part for name, part in parts.items() if part is not None}
        if ensemble is not None and parts:
            raise TceemError(f"A continued ensemble keeps its own {' and '.join(parts)}.")
        if members < 1 or (max_experts is not None and max_experts < 1):
            raise TceemError("members and max_experts must be at least 1.")
        super().__init__(
            model=ExpertEnsemble(**parts) if ensemble is None else ensemble,
            optimizer=optimizer if isinstance(optimizer, Optimizer) else None,
            seed=torch.initial_seed() if seed is None else seed,
            cache=cache or Cache(),
            train_epochs=train_epochs,
            train_mb_size=train_mb_size,
            eval_mb_size=eval_mb_size,
            **kwargs,
        )
        self.model = self.model.to(self.device)
        if max_experts is not None:
            merging.require_in_domain_models(self.model)
        self.members, self.precondition, self.max_experts = members, precondition, max_experts
        #: Names of the experiences that needed no expert.
        self.skipped: list[str] = []
        self._optimizer_spec, self._shared_cache = optimizer, cache
        self._task_cache: Cache | None = None
        self._own_loader: Any = None
        self._logits = torch.zeros(0)
        self._is_prepared = False
        self._samples: Samples | None = None
        self._scope: ExitStack | None = None

    def train(self, experiences: Any, eval_streams: Any = None, **kwargs: Any) -> dict[str, Any]:
        if misfits := [type(p).__name__ for p in self.plugins if isinstance(p, _ONE_MODEL_PLUGINS)]:
            raise TceemError(
                f"{misfits[0]} works on one model that is trained on, but here each experience "
                "gets a new expert and the earlier ones are frozen. Leave the plugin out."
            )
        try:
            return super().train(experiences, eval_streams, **kwargs)
        finally:
            self._end_task()
            self._train_cleanup()
            self.is_training = False

    def forward(self) -> Tensor:
        learner = self.model.learner
        if learner is None:
            return self._predict()
        if self.is_training and self._reads_features:
            learner = learner.network  # type: ignore[assignment]
        assert learner is not None
        logits = self._logits = learner(self.mb_x)
        classes = self.model.learner_classes
        if logits.ndim != 2 or logits.shape[1] != self._outputs:
            raise TceemError(
                f"The expert was asked for {self._outputs} outputs but returns the shape "
                f"{tuple(logits.shape)}. Build it with the number that the factory is given."
            )
        width = self._width(max(self.model.num_classes, self._learner_width))
        if width == len(classes) == self._outputs:
            return logits
        return without_never(spread(logits[:, : len(classes)], classes, width))

    def criterion(self) -> Tensor:
        objective, learner = self.model.objective, self.model.learner
        if objective is None or learner is None or not self.is_training:
            return super().criterion()
        targets = torch.searchsorted(self.model.learner_classes, self.mb_y)
        return objective.loss(learner, self.mb_x, self._logits, targets)

    def model_adaptation(self, model: nn.Module | None = None) -> nn.Module:
        return self.model if model is None else model

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        if self._samples is not None:
            self._new_learner()

    def make_optimizer(self, **kwargs: Any) -> None:
        if self.model.learner is not None:
            self.optimizer = optimizer_for(self.model.learner, self._optimizer_spec)

    def _before_training_exp(self, **kwargs: Any) -> None:
        self._task = self._names.for_training(self.experience, self.model)
        self._scope = ExitStack()
        self._scope.enter_context(seeded(self.seed, self._task))
        super()._before_training_exp(**kwargs)

    def _after_train_dataset_adaptation(self, **kwargs: Any) -> None:
        super()._after_train_dataset_adaptation(**kwargs)
        workers = kwargs.get("num_workers", 0)
        self._task_cache = self._shared_cache or Cache(math.inf)
        samples = read_samples(self.adapted_dataset, self.device, self._task_cache, workers)
        growing.require_new_task(self.model, self._task, samples)
        require_same_classes(self.experience, self.model)
        if (held_out := getattr(self.experience, "held_out", None)) is not None:
            samples.held_out = read_samples(held_out, self.device, self._task_cache, workers)
        if is_served(self.model, samples, self.precondition):
            self.skipped.append(self._task)
        else:
            self._prepare(samples)
            self._samples = samples

    def _prepare(self, samples: Samples) -> None:
        """Fit the expert's architecture to the inputs, once."""
        if self._is_prepared and self.model.tasks:
            return
        for part in self.model.features, getattr(self.make_expert, "features", None):
            if hasattr(part, "look_ahead") and not self.model.tasks:
                stream = self.experience.origin_stream
                part.look_ahead(read_samples(e.dataset, self.device) for e in stream)  # type: ignore[union-attr]
        if isinstance(self.make_expert, Architecture):
            with seeded(self.seed, "features"):
                self.make_expert = growing.prepared(self.model, self.make_expert, samples)
        self._is_prepared = True

    def _new_learner(self) -> None:
        assert self._samples is not None
        classes, objective = self._samples.classes, self.model.objective
        self._outputs = len(classes) + (objective.extra_outputs if objective else 0)
        self._learner_width = int(classes[-1]) + 1
        learner = self.make_expert(self._outputs)
        if isinstance(learner, MultiTaskModule):
            raise TceemError("An expert gets no task labels. Use a model with a single head.")
        frozen = {id(weight) for weight in self.model.experts.parameters()}
        if any(id(weight) in frozen for weight in learner.parameters()):
            raise TceemError(
                "The expert factory returned weights of an earlier, frozen expert. It must build "
                "a new model each time; copy.deepcopy a shared starting point."
            )
        self.model.learner, self.model.learner_classes = learner.to(self.device).train(), classes
        self._reads_features = False
        self.make_optimizer()

    def _train_exp(self, experience: Any, eval_streams: Any = None, **kwargs: Any) -> None:
        if self._samples is not None:
            self._expert, self._expert_error = self._train_expert(eval_streams, **kwargs)

    def _train_expert(self, eval_streams: Any, **kwargs: Any) -> tuple[nn.Module, float | None]:
        dataset, trained = self.adapted_dataset, []
        self._first_pass = FirstPass(len(dataset))
        for member in range(self.members):
            if member:
                self._new_learner()
            if self.members > 1:
                drawn = torch.randint(len(dataset), (len(dataset),))
                self.adapted_dataset = dataset.subset(drawn.tolist())
                self.make_train_dataloader(**kwargs)
            self._speed_up_loader()
            if self.optimizer is not None:
                super()._train_exp(self.experience, eval_streams, **kwargs)
            assert self.model.learner is not None
            trained.append(self.model.learner)
        self.adapted_dataset = dataset
        # A bootstrap sample repeats rows, which are then not new to the expert.
        return as_one(trained), self._first_pass.error if self.members == 1 else None

    def _after_forward(self, **kwargs: Any) -> None:
        self._first_pass.see(self.mb_output, self.mb_y)
        super()._after_forward(**kwargs)

    def make_train_dataloader(self, *args: Any, **kwargs: Any) -> None:
        super().make_train_dataloader(*args, **kwargs)
        self._own_loader = self.dataloader  # a plugin may yet put another in its place

    def _speed_up_loader(self) -> None:
        learner, loader = self.model.learner, self.dataloader
        assert learner is not None
        fast = loader
        if isinstance(learner, Head) and self.model.objective is None:
            # The frozen features are computed once, and stand in for the inputs.
            cache, backbone = self._task_cache, learner.backbone
            fast = batched(loader, lambda s: s.samples(self.device, cache).features_of(backbone))
        self._reads_features = fast is not loader
        fast = batched(fast)
        if self.members == 1 and self.train_epochs > 1 and loader is self._own_loader:
            assert self._samples is not None
            fast = remembered(fast, self._samples)
        self.dataloader = fit_for_batch_norm(fast, learner)

    def _after_training_exp(self, **kwargs: Any) -> None:
        if self._samples is not None:
            self._add_task(self._samples)
            del self._expert
            if self.max_experts is not None:
                own = None if isinstance(self.make_expert, Architecture) else self.make_expert
                merging.cap_experts(self.model, self.max_experts, own, self.seed)
            describe_inputs(self.experience, self.model)
        self._names.learned(self.experience, self._task)
        self._end_task()
        super()._after_training_exp(**kwargs)

    def _add_task(self, samples: Samples) -> None:
        architecture = self.make_expert if isinstance(self.make_expert, Architecture) else None
        growing.add_task(
            self.model,
            self._task,
            self._expert,
            samples,
            samples.classes,
            architecture,
            self.seed,
            self._expert_error,
        )

    def _end_task(self) -> None:
        self.model.learner = self._samples = self._task_cache = self._own_loader = None
        self._logits = self._logits.detach()
        if self._scope is not None:
            self._scope.close()
            self._scope = None
