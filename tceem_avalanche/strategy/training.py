"""The half of the strategy that trains an expert in Avalanche's loop, and adds its task."""

import copy
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from avalanche.models import MultiTaskModule
from torch import Tensor, nn
from torch.optim import Optimizer

from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.devices import one_thread
from tceem_avalanche.editing import merging
from tceem_avalanche.ensemble.fusion import Fusion, spread, without_never
from tceem_avalanche.ensemble.missing import completed_by
from tceem_avalanche.ensemble.model import ExpertEnsemble
from tceem_avalanche.ensemble.preconditions import Precondition
from tceem_avalanche.ensemble.recipe import Spec
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import as_expert_factory
from tceem_avalanche.experts.first_pass import FirstPass
from tceem_avalanche.experts.loop import Loop
from tceem_avalanche.experts.modules import Head, as_one, ready_to_train
from tceem_avalanche.experts.objectives import Objective
from tceem_avalanche.experts.optimizers import OptimizerSpec, optimizer_for
from tceem_avalanche.experts.training import EPOCHS, Training
from tceem_avalanche.features.base import Features
from tceem_avalanche.formats.input_format import is_table
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.seeding import seeded
from tceem_avalanche.selectors.base import Scorer
from tceem_avalanche.strategy import plugin_rules
from tceem_avalanche.strategy.answering import Answering
from tceem_avalanche.strategy.in_training import InTraining
from tceem_avalanche.strategy.late_join import LateJoin, early_rows
from tceem_avalanche.strategy.online import Gathered, origin_of
from tceem_avalanche.streams import naming
from tceem_avalanche.streams.loading import batched, fit_for_batch_norm, source_of, unbatched
from tceem_avalanche.streams.reading import read_samples


class TaskConditionedEnsemble(Answering):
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
    balanced : treats each task's classes as equally likely, whatever their numbers of samples.
    precondition : skips an experience that the ensemble serves already.
    max_experts : beyond this number, the closest two are merged.
    seed : with a task's name, fixes its random numbers. By default, torch's initial seed.
    train_epochs, train_mb_size, eval_mb_size : as in Avalanche.
    cache : keeps training features too, for other strategies on the same stream.
    """

    adapted_dataset: Any

    def __init__(
        self,
        *,
        expert: Callable[[int], nn.Module] | str | None = None,
        optimizer: OptimizerSpec = None,
        selector: Spec[Scorer] = None,
        features: Spec[Features] | nn.Module = None,
        fusion: Spec[Fusion] = None,
        objective: Spec[Objective] = None,
        ensemble: ExpertEnsemble | None = None,
        members: int = 1,
        balanced: bool = False,
        precondition: Precondition | None = None,
        max_experts: int | None = None,
        seed: int | None = None,
        cache: Cache | None = None,
        train_epochs: int = EPOCHS,
        train_mb_size: int = Training().batch,
        eval_mb_size: int | None = 256,
        **kwargs: Any,
    ) -> None:
        self.make_expert = as_expert_factory(None if "model" in kwargs else expert)
        parts: dict[str, Any] = {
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
            merging.require_in_domain_models(self.model.records)
        self.members, self.precondition, self.max_experts = members, precondition, max_experts
        self.balanced = balanced
        #: Names of the experiences that needed no expert.
        self.skipped: list[str] = []
        self._optimizer_spec, self._shared_cache = optimizer, cache
        self._gathered: Gathered | None = None
        self._seeds: ExitStack | None = None

    def train(self, experiences: Any, eval_streams: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Learn a task from each of the `experiences`. `eval_streams` are as in Avalanche."""
        plugin_rules.require_fitting(self.plugins)
        try:
            return super().train(experiences, eval_streams, **kwargs)
        finally:
            self._end_task()
            self._train_cleanup()
            self.is_training = False

    def forward(self) -> Tensor:
        learner, draft = self.model.learner, self.draft
        if learner is None or draft is None or (self.answering and not self.is_training):
            return self._predict(self.answering or self.model.records)
        self.mb_samples = self.mb_prediction = None
        if fillers := draft.about["fillers"]:
            with one_thread():
                self.mbatch[0] = completed_by(fillers[0], Samples(self.mb_x)).inputs
        network: Any = learner.network if self.is_training and draft.on_features else learner
        logits = draft.logits = network(self.mb_x)
        if logits.ndim != 2 or logits.shape[1] != draft.outputs:
            raise TceemError(
                f"The expert was asked for {draft.outputs} outputs but returns the shape "
                f"{tuple(logits.shape)}. Build it with the number that the factory is given."
            )
        if (width := self._width(draft.width)) == len(draft.classes) == draft.outputs:
            return logits
        return without_never(spread(logits[:, : len(draft.classes)], draft.classes, width))

    def criterion(self) -> Tensor:
        draft: Any = self.draft
        if draft is None or draft.base.objective is None or not self.is_training:
            return super().criterion()
        targets = torch.searchsorted(draft.classes, self.mb_y)
        return draft.base.objective.loss(self.model.learner, self.mb_x, draft.logits, targets)

    def model_adaptation(self, model: nn.Module | None = None) -> nn.Module:
        return self.model if model is None else model

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        if self.draft is not None:
            self._new_learner(self.draft)

    def make_optimizer(self, **kwargs: Any) -> None:
        if self.model.learner is not None:
            self.optimizer = optimizer_for(self.model.learner, self._optimizer_spec)

    def _obtain_common_dataloader_parameters(self, **kwargs: Any) -> dict[str, Any]:
        # Without task labels, Avalanche would use the dataset's collate_fn in testing only.
        own = {"collate_fn": self.adapted_dataset.collate_fn}
        return own | super()._obtain_common_dataloader_parameters(**kwargs)

    def _after_train_dataset_adaptation(self, **kwargs: Any) -> None:
        super()._after_train_dataset_adaptation(**kwargs)
        experience, base = self.experience, self.model.records
        if (origin := origin_of(experience)) is not None:
            if self._gathered is None or self._gathered.origin is not origin:
                self._gathered = Gathered(origin, base, base)
            if (dataset := self._gathered.add(experience, base)) is None:
                return
            experience, base, self.adapted_dataset = origin, self._gathered.base, dataset.train()
        name, digest = naming.training_name(experience, base)
        self._seeds = ExitStack()
        self._seeds.enter_context(seeded(self.seed, name))
        cache, workers = self._shared_cache or Cache(math.inf), kwargs.get("num_workers", 0)
        samples = read_samples(self.adapted_dataset, self.device, cache, workers)
        if (held_out := getattr(experience, "held_out", None)) is not None:
            samples.held_out = read_samples(held_out, self.device, cache, workers)
        source = source_of(experience.dataset)
        samples.table = source.preprocessing if source and is_table(source.preprocessing) else None
        draft = InTraining(
            base,
            name,
            samples,
            self.make_expert,
            self.seed,
            classes=len(naming.stream_classes(experience)),
            origins=(digest,),
            is_balanced=self.balanced,
        )
        naming.require_same_classes(experience, base)
        self.latest_task = name
        if base.holds(name, digest) or draft.is_served([*filter(None, [self.precondition])]):
            self.skipped += [name] * (name not in self.skipped)
        else:
            self.draft, draft.cache, draft.dataset = draft, cache, self.adapted_dataset
            self._prepare(draft)

    def _prepare(self, draft: InTraining) -> None:
        """Fit the expert's architecture to the inputs, unless an earlier experience has."""
        for part in draft.base.features, getattr(self.make_expert, "features", None):
            if hasattr(part, "look_ahead") and not draft.base.tasks:
                stream = self.experience.origin_stream
                part.look_ahead(read_samples(e.dataset, self.device) for e in stream)  # type: ignore[union-attr]
        if not (draft.base.tasks and hasattr(self.make_expert, "shape")):
            draft.prepare("members" * (self.members > 1))
            self.make_expert = draft.factory

    def _new_learner(self, draft: InTraining) -> None:
        if isinstance(learner := draft.new_network(), MultiTaskModule):
            raise TceemError("An expert gets no task labels. Use a model with a single head.")
        self.model.learner = learner
        self.model.learner_classes, draft.on_features = draft.classes, False
        self.model.train()
        self.make_optimizer()
        plugin_rules.restart_early_stopping(self)

    def _train_exp(self, experience: Any, eval_streams: Any = None, **kwargs: Any) -> None:
        if self.draft is not None:
            self.draft.expert = self._train_expert(self.draft, eval_streams, **kwargs)

    def _train_expert(self, draft: InTraining, eval_streams: Any, **kwargs: Any) -> Expert:
        assert self.model.learner is not None
        # Whoever evaluated the last model will probably evaluate this one.
        wants_readout, self.has_evaluated = self.has_evaluated and not self.max_experts, False
        with draft.sharing_early_epochs(self.model.learner, self.train_epochs, wants_readout):
            return draft.train(partial(self._run_loop, draft, eval_streams, **kwargs))

    def _run_loop(self, draft: InTraining, eval_streams: Any, **kwargs: Any) -> Expert:
        trained: list[Any] = []
        size, is_own = len(self.adapted_dataset), unbatched(self.dataloader) is draft.own_loader
        for member in range(self.members):
            if member:
                self._new_learner(draft)
            if self.members > 1:
                self.dataloader = self._loader_of(torch.randint(size, (size,)).tolist(), **kwargs)
            self.dataloader = self._sped_up(self.dataloader, draft)
            if is_own and self.members == 1 and self.train_epochs > 1:
                early = self._sped_up(self._loader_of(early_rows(draft.samples), **kwargs), draft)
                draft.late_join = LateJoin(draft.samples, self.train_epochs, self.dataloader, early)
            elif self.members == 1:  # a bootstrap sample repeats rows, which are then not new
                draft.first_pass = FirstPass(len(draft.samples))
            if self.optimizer is not None:
                super()._train_exp(self.experience, eval_streams, **kwargs)
            trained.append(self.model.learner)
        tested = draft.late_join.tested(trained[0]) if draft.late_join else None
        error = draft.first_pass.error if draft.first_pass else None
        retrain = partial(self._retrained, draft.outputs)
        return Expert(as_one(trained), draft.classes, draft.architecture, tested, error, retrain)

    def make_train_dataloader(self, *args: Any, **kwargs: Any) -> None:
        super().make_train_dataloader(*args, **kwargs)
        if (draft := self.draft) is not None and self.adapted_dataset is draft.dataset:
            draft.own_loader = self.dataloader

    def _loader_of(self, rows: list[int], **kwargs: Any) -> Any:
        dataset, loader = self.adapted_dataset, self.dataloader
        self.adapted_dataset = dataset.subset(rows)
        self.make_train_dataloader(**kwargs)
        made, self.adapted_dataset, self.dataloader = self.dataloader, dataset, loader
        return made

    def training_epoch(self, **kwargs: Any) -> None:
        late_join, loader = self.draft and self.draft.late_join, self.dataloader
        if late_join and self.model.learner is not None:
            self.dataloader = late_join.next_loader(loader, self.model.learner)
        super().training_epoch(**kwargs)
        self.dataloader = loader
        if self.draft is not None:
            self.draft.end_epoch()

    def _retrained(self, outputs: int, samples: Samples) -> nn.Module:
        """A trial expert, trained alike but out of the plugins' sight."""
        expert = ready_to_train(self.make_expert(outputs), samples)
        optimizer = self._optimizer_spec
        if isinstance(optimizer, Optimizer):  # a scheduler may have lowered its rate by now
            optimizer = copy.deepcopy(optimizer)
            group = optimizer.param_groups[0]
            group["lr"] = group.get("initial_lr", group["lr"])
        Loop(expert, samples.classes, optimizer, self.train_mb_size, None).run(
            samples, self.train_epochs
        )
        return expert

    def _after_forward(self, **kwargs: Any) -> None:
        if self.draft is not None and self.draft.first_pass:
            self.draft.first_pass.see(self.mb_output, self.mb_y)
        super()._after_forward(**kwargs)

    def _sped_up(self, loader: Any, draft: InTraining) -> Any:
        learner: Any = self.model.learner
        fast = loader = unbatched(loader)
        if isinstance(learner, Head) and draft.base.objective is None:
            # The frozen features are computed once, and stand in for the inputs.
            device, backbone = self.device, learner.backbone
            fast = batched(loader, lambda s: s.samples(device, draft.cache).features_of(backbone))
        draft.on_features = fast is not loader
        return fit_for_batch_norm(batched(fast), learner)

    def _after_training_exp(self, **kwargs: Any) -> None:
        if (draft := self.draft) is not None:
            records = draft.capped(self._joined(draft), self.max_experts)
            experience = origin_of(self.experience) or self.experience
            self.model.records = naming.described_by(experience, records)
            draft.bring_readout(self.model.records)
        if (gathered := self._gathered) is not None:
            self._gathered = (
                None if gathered.is_whole else replace(gathered, latest=self.model.records)
            )
        self._end_task()
        super()._after_training_exp(**kwargs)

    def _joined(self, draft: InTraining) -> TaskSet:
        assert draft.expert is not None
        return draft.joined(draft.expert)

    def _end_task(self) -> None:
        self.model.learner = self.draft = None
        self.model.learner_classes = self.model.learner_classes.new_zeros(0)
        if self._seeds is not None:
            self._seeds.close()
            self._seeds = None
