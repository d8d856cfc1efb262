"""Options written as text, as in ``lof:neighbors=10``, checked against a signature."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping
from functools import cache, wraps
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tceem_avalanche.errors import TceemError, unknown_name

Count = Annotated[int, Field(gt=0)]
Index = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1)]
#: Several names, written as text with + between them.
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda v: v.split("+") if isinstance(v, str) else list(map(str, v))),
]


def parse(spec: str) -> tuple[list[str], dict[str, str]]:
    """Split ``tceem:lof:neighbors=10`` into its names and its options."""
    names, options = [], {}
    for part in spec.split(":"):
        key, is_option, value = (text.strip() for text in part.partition("="))
        if not key or key in options:
            raise TceemError(f"Cannot read {spec!r}: write name:option=value, each option once.")
        if is_option:
            options[key] = value
        else:
            names.append(key)
    return names, options


def require_share(value: float, name: str) -> None:
    if not 0 < value < 1:
        raise TceemError(f"The {name} is a share, such as 0.05 for 5%, not {value}.")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its signature, even if an annotation names what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def parameters(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters of `factory` that can be given by name."""
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # annotations that only a type checker can resolve
        signature = signature_of(factory)
    return {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def option_names(factory: Callable[..., Any]) -> list[str]:
    """The parameters that a user sets; the others are filled in for them."""
    return [name for name in parameters(factory) if name not in ("stream", "data_dir")]


def checked(factory: Callable[..., Any], options: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """`options` converted to the types that `factory` declares."""
    accepted = parameters(factory)
    for name in options:
        if name not in accepted:
            raise unknown_name(f"option of {owner}", name, option_names(factory))
    return {name: _convert(value, accepted[name], owner) for name, value in options.items()}


def checking(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that holds its arguments to the limits in its annotations, such as `Count`."""

    @wraps(init)
    def checked_init(self: Any, *args: Any, **kwargs: Any) -> None:
        if limited := _limited(init):
            given = signature_of(init).bind(self, *args, **kwargs).arguments
            for name in limited.keys() & given.keys():
                _convert(given[name], limited[name], type(self).__name__)
        init(self, *args, **kwargs)

    return checked_init


@cache
def _limited(init: Callable[..., None]) -> dict[str, inspect.Parameter]:
    def has_limits(kind: Any) -> bool:
        return get_origin(kind) in (Annotated, Literal) or any(map(has_limits, get_args(kind)))

    return {name: p for name, p in parameters(init).items() if has_limits(p.annotation)}


def with_defaults(factory: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, and the plain default of each one that is not among them."""
    defaults = {name: parameter.default for name, parameter in parameters(factory).items()}
    plain = {k: v for k, v in defaults.items() if isinstance(v, int | float | str | None)}
    return {**plain, **options}


def _convert(value: Any, parameter: inspect.Parameter, owner: str) -> Any:
    kind = parameter.annotation
    if kind is parameter.empty or isinstance(kind, str | ForwardRef):
        kind = _type_suggested_by(parameter.default)
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise TceemError(f"Option {parameter.name}={value!r} of {owner}: {reason}.") from None


def _type_suggested_by(default: Any) -> Any:
    if isinstance(default, bool | str):
        return type(default)
    number = int | float if isinstance(default, int | float) else int | float | bool | Any
    return Annotated[number, Field(union_mode="left_to_right")]
