"""From a method as the user writes it to an Avalanche strategy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tceem_avalanche import options as text_options
from tceem_avalanche import registry
from tceem_avalanche.baselines import BASELINES, Baseline
from tceem_avalanche.bench.backbones import (
    backbone_of,
    backbone_size,
    following,
    on_backbone,
    require_one_backbone,
)
from tceem_avalanche.bench.building import BaselineBuilder, Built
from tceem_avalanche.bench.config import validated
from tceem_avalanche.bench.inputs import Inputs
from tceem_avalanche.bench.names import split_method
from tceem_avalanche.bench.own_code import OwnExpertPart, code_digests, own_expert, own_selector
from tceem_avalanche.bench.sharing import SharingEnsemble
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.ensemble.recipe import Part, ensemble_parts, parts_from
from tceem_avalanche.ensemble.routing import routing_for
from tceem_avalanche.errors import TceemError
from tceem_avalanche.experts.architectures import MLP, Architecture, NoExpert
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.auto import Auto, input_kind
from tceem_avalanche.importing import imported
from tceem_avalanche.state import as_needs
from tceem_avalanche.streams.stream import Stream
from tceem_avalanche.streams.varied import augmented

OURS = {
    "tceem": "A frozen expert and in-domain model per experience; also tceem:<selector>.",
    "direct": "The selector's own class readout, with no experts.",
}
_SETTINGS = tuple(name for name in Training.model_fields if name != "expert")
_PART_KEYS = ("expert", "features")


@dataclass(frozen=True)
class Method:
    """A checked method: ours if `baseline` is None. `options` are those of the strategy itself."""

    name: str
    parts: dict[str, Part]
    training: Training
    options: dict[str, Any]
    baseline: Baseline | None
    #: The experiment's model is a perceptron on raw inputs, so ``auto`` brings in no backbone.
    is_from_scratch: bool = False

    @property
    def is_rival(self) -> bool:
        """Whether it is one of the package's baselines: neither ours nor the user's own."""
        return self.baseline in BASELINES.values()

    def describe(self) -> dict[str, Any]:
        """Everything that decides the method's result."""
        code = [part.factory for part in self.parts.values()]
        name, options = self.name, self.options
        if self.baseline is not None:
            code.append(self.baseline.build)
            if self.is_rival:
                options = text_options.with_defaults(self.baseline.build, options)
            else:  # the user's name for it is a label, and changes no result
                name = getattr(self.baseline.build, "__qualname__", "own")
        return {
            "name": name,
            "from_scratch": self.is_from_scratch,
            "options": options,
            "training": self.training.model_dump(exclude_unset=True),
            **{role: part.describe() for role, part in self.parts.items()},
            "code": code_digests(code),
        }

    def build(self, stream: Stream, seed: int, cache: Cache, **common: Any) -> Built:
        """`common` holds the device and the evaluator."""
        expert: Architecture = self.parts["expert"].create()
        parts = {role: part.create() for role, part in self.parts.items() if role != "expert"}
        if self.training.augment != "none":
            size = backbone_size([expert, parts.get("features") if self.baseline else None])
            stream = augmented(stream, self.training.augment == "standard", size)
        inputs = Inputs(stream, common["device"], cache)
        is_photo = input_kind(inputs.first.first.shape) == "photo"
        if self.is_from_scratch and is_photo and isinstance(parts.get("features"), Auto):
            parts["features"] = registry.create("features", "oriented2")
        if self.baseline is not None:
            builder = BaselineBuilder(self.baseline, self.options, self.training, inputs)
            return builder.build(expert, parts.get("features"), **common)
        expert = expert.chosen_for(inputs.first)
        training = self.training.over(expert.training)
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
        return Built(strategy, stream, training, [], expert, not isinstance(expert, NoExpert))


def parse_method(
    text: str,
    training: Training,
    own: dict[str, Any],
    chosen: dict[str, Any] | None = None,
    backbone: dict[str, Any] | None = None,
    selectors: dict[str, Any] | None = None,
) -> Method:
    """`own` and `selectors` hold the user's strategies and selectors by name.

    `chosen` is one point of a grid, and `backbone` holds the experiment's `backbone_options`.
    """
    name, further, written = split_method(text, own, selectors or ())
    options: dict[str, Any] = {**written, **(chosen or {})}
    is_ours = name in OURS and name not in own
    if len(further) > is_ours:
        raise TceemError(f"Cannot read {text!r}: write options as {name}:option=value.")
    baseline = None if is_ours else _own(name, own[name]) if name in own else BASELINES[name]
    settings = training.model_dump(exclude_unset=True, exclude={"expert"})
    settings |= baseline.training if baseline else {}
    settings |= {key: options.pop(key) for key in _SETTINGS if key in options}
    common = own_expert(training.expert) or Part("experts", str(training.expert), {})
    names_expert = "expert" in options
    expert = "auto" if isinstance(common, OwnExpertPart) else common.name
    if baseline is None:
        fixed = {"expert": "none", "fusion": "direct"} if name == "direct" else {}
        members = {"members": options.pop("members", 1)}
        options = {"expert": expert, **options, **fixed}
        parts = _ensemble_parts("".join(further), options, selectors or {})
        routing_for(parts["selector"].create())
        options = text_options.checked(_ensemble_options, members, name)
    else:
        for_parts = {k: options.pop(k) for k in list(options) if k.split(".")[0] in _PART_KEYS}
        parts = parts_from({"expert": expert}, for_parts)
        options = text_options.checked(baseline.build, options, name)
    backbone = backbone or {}
    require_one_backbone(common, backbone)
    if isinstance(common, OwnExpertPart) and not names_expert and name != "direct":
        parts["expert"] = common
    parts["expert"] = on_backbone(parts["expert"], backbone)
    model = on_backbone(common, backbone) if name == "direct" else parts["expert"]
    if "features" in parts:
        parts["features"] = following(parts["features"], model, backbone)
    if baseline and backbone_of(model):
        if "features" in parts and not names_expert:  # the features take the backbone's place
            parts["expert"] = Part("experts", "auto", {})
        elif "features" not in parts and baseline.reads != "model":
            parts["expert"] = Part("experts", "head", {"features": backbone_of(model)})
    is_from_scratch = model.factory is MLP and not backbone_of(model)
    return Method(name, parts, validated(Training, settings), options, baseline, is_from_scratch)


def _ensemble_parts(selector: str, options: dict[str, Any], own: dict[str, Any]) -> dict[str, Part]:
    """As `ensemble_parts`, where `selector` may be among the user's `own`."""
    also = (*_SETTINGS, "members", "objective")
    selector = str(options.get("selector", selector))
    if selector not in own:
        return ensemble_parts(selector, options, also)
    part, rest = own_selector(selector, own[selector], options)
    # Any named selector brings the same other parts, and this one takes no options.
    return ensemble_parts("ncm", rest, (*also, *part.accepted)) | {"selector": part}


def _ensemble_options(members: text_options.Count = 1) -> None:
    """The options of the strategy itself."""


def _own(name: str, given: str | Callable[..., Any]) -> Baseline:
    factory = imported(given, f"the strategy {name!r}")
    return Baseline(factory, as_needs(getattr(factory, "needs", "not declared")))
