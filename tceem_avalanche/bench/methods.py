"""From a method as the user writes it to an Avalanche strategy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.baselines import BASELINES, Baseline
from tceem_avalanche.bench.config import validated
from tceem_avalanche.bench.own_code import code_digests, imported, own_expert
from tceem_avalanche.bench.sharing import SharingEnsemble
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.data.samples import Samples
from tceem_avalanche.ensemble.recipe import Part, ensemble_parts, parts_from
from tceem_avalanche.ensemble.routing import routing_for
from tceem_avalanche.errors import TceemError, unknown_name
from tceem_avalanche.experts.architectures import Architecture
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.base import Features
from tceem_avalanche.state import as_needs
from tceem_avalanche.streams.loading import BatchedLoading
from tceem_avalanche.streams.stream import Stream

OURS = {
    "tceem": "A frozen expert and in-domain model per experience; also tceem:<selector>.",
    "direct": "The selector's own class readout, with no experts.",
}
_SETTINGS = tuple(name for name in Training.model_fields if name != "expert")
_PART_KEYS = ("expert", "features")


@dataclass
class Built:
    strategy: Any
    stream: Stream
    training: Training
    #: Parts that the strategy relies on without holding them.
    outside: list[Any]


@dataclass(frozen=True)
class Method:
    """A checked method: ours if `baseline` is None. `options` are those of the strategy itself."""

    name: str
    parts: dict[str, Part]
    training: Training
    options: dict[str, Any]
    baseline: Baseline | None

    def describe(self) -> dict[str, Any]:
        """Everything that decides the method's result."""
        code = [part.factory for part in self.parts.values()]
        options = self.options
        if self.baseline is not None:
            code.append(self.baseline.build)
            if self.name in BASELINES:
                options = text_options.with_defaults(self.baseline.build, options)
        return {
            "name": self.name,
            "options": options,
            "training": self.training.model_dump(exclude_unset=True),
            **{role: part.describe() for role, part in self.parts.items()},
            "code": code_digests(code),
        }

    def build(self, stream: Stream, seed: int, cache: Cache, **common: Any) -> Built:
        """`common` holds the device and the evaluator."""
        expert: Architecture = self.parts["expert"].create()
        if self.baseline is not None:
            return self._build_baseline(self.baseline, expert, stream, cache, common)
        expert = expert.chosen_for(_first_task(stream, common["device"], cache))
        training = self.training.over(expert.training)
        parts = {role: part.create() for role, part in self.parts.items() if role != "expert"}
        strategy = SharingEnsemble(
            settings=self.describe(),
            expert=expert,
            optimizer=training.make_optimizer,
            train_mb_size=training.batch,
            seed=seed,
            cache=cache,
            **parts,
            **self.options,
            **common,
        )
        return Built(strategy, stream, training, [])

    def _build_baseline(
        self,
        baseline: Baseline,
        expert: Architecture,
        stream: Stream,
        cache: Cache,
        common: dict[str, Any],
    ) -> Built:
        def first() -> Samples:
            return _first_task(stream, common["device"], cache)

        def through(features: Features) -> Stream:
            outside.append(features)
            return stream.with_inputs(
                lambda source: source.samples(common["device"], cache).features_of(features).cpu()
            )

        outside: list[Any] = []
        if "features" in self.parts:
            stream = through(self.parts["features"].create().prepare(first()).for_task(first()))
            # Features of unit length are too small for a network's usual initialisation and rates.
            reference = next(iter(stream.train.values())).inputs
            centre = reference.mean(0)
            scale = float((reference - centre).std()) or 1.0
            stream = stream.with_inputs(lambda source: (source.inputs - centre) / scale)
        expert = expert.chosen_for(first()).prepare(first())
        if expert.features is not None:
            stream = through(expert.features)
        training = self.training.over(expert.training)
        model = expert.network(len(stream.classes), pretrained=True).to(common["device"])
        if "stream" in text_options.parameters(baseline.build):
            common = {**common, "stream": stream}
        strategy = baseline.build(
            model=model,
            optimizer=training.make_optimizer(model.parameters()),
            criterion=nn.CrossEntropyLoss(),
            train_mb_size=training.batch,
            train_epochs=training.epochs_for(len(first())),
            eval_mb_size=256,
            **common,
            **self.options,
        )
        strategy.plugins.append(BatchedLoading())
        return Built(strategy, stream, training, [*outside, expert])


def _first_task(stream: Stream, device: str, cache: Cache) -> Samples:
    return next(iter(stream.train.values())).samples(device, cache)


def parse_method(
    text: str, training: Training, own: dict[str, Any], chosen: dict[str, Any] | None = None
) -> Method:
    """`own` holds the user's strategies by name, and `chosen` one point of a grid."""
    names, written = ([text], {}) if text in own else text_options.parse(text)
    options: dict[str, Any] = {**written, **(chosen or {})}
    name = names[0] if names and names[0] in own else "".join(names[:1]).lower()
    if name not in (*own, *OURS, *BASELINES):
        if name in registry.entries("selectors"):
            raise TceemError(f"{name!r} is a selector. Write the method as tceem:{text}.")
        raise unknown_name("method", name, [*own, *OURS, *BASELINES])
    is_ours = name in OURS and name not in own
    if len(names) > 1 + is_ours:
        raise TceemError(f"Cannot read {text!r}: write options as {name}:option=value.")
    baseline = None if is_ours else _own(name, own[name]) if name in own else BASELINES[name]
    settings = training.model_dump(exclude_unset=True, exclude={"expert"})
    settings |= baseline.training if baseline else {}
    settings |= {key: options.pop(key) for key in _SETTINGS if key in options}
    users = own_expert(training.expert)
    expert = "auto" if users else str(training.expert)
    if "expert" in options or name == "direct":
        users = None
    if baseline is None:
        fixed = {"expert": "none", "fusion": "direct"} if name == "direct" else {}
        members = {"members": options.pop("members", 1)}
        options = {"expert": expert, **options, **fixed}
        parts = ensemble_parts("".join(names[1:]), options, (*_SETTINGS, "members", "objective"))
        routing_for(parts["selector"].create())
        options = text_options.checked(_ensemble_options, members, name)
    else:
        for_parts = {k: options.pop(k) for k in list(options) if k.split(".")[0] in _PART_KEYS}
        parts = parts_from({"expert": expert}, for_parts)
        options = text_options.checked(baseline.build, options, name)
    if users:
        parts["expert"] = users
    return Method(name, parts, validated(Training, settings), options, baseline)


def _ensemble_options(members: text_options.Count = 1) -> None:
    """The options of the strategy itself."""


def _own(name: str, given: str | Callable[..., Any]) -> Baseline:
    factory = imported(given, f"the strategy {name!r}")
    return Baseline(factory, as_needs(getattr(factory, "needs", "not declared")))
