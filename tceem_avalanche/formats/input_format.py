"""How files become the inputs of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tceem_avalanche.errors import TceemError
from tceem_avalanche.formats.images.image_format import ImageFormat
from tceem_avalanche.formats.names import column_key, quoted
from tceem_avalanche.formats.tables.table_format import TableFormat


@dataclass(frozen=True)
class ArrayFormat:
    """Inputs that the caller prepares, so that no file can be read for them."""

    shape: tuple[int, ...]
    preprocessing: dict[str, Any] = field(default_factory=dict)

    @property
    def described(self) -> dict[str, Any]:
        return {"kind": "array", **with_label_type(self, "").preprocessing}


Format = ImageFormat | TableFormat | ArrayFormat


def is_table(preprocessing: Mapping[str, Any]) -> bool:
    """Whether a model or `Source` takes rows of a table, where NaN is a missing value."""
    return "columns" in preprocessing


def input_format(shape: Sequence[int], preprocessing: Mapping[str, Any]) -> Format:
    """The format of a model with this `input_shape` and `preprocessing`."""
    if is_table(preprocessing):
        return TableFormat(**preprocessing)
    if len(shape) == 3 and shape[0] in (1, 3) and preprocessing.keys() - {"label_type"}:
        return ImageFormat(shape[0], shape[1], shape[2], **preprocessing)
    return ArrayFormat(tuple(shape), dict(preprocessing))


def label_type_of(shape: Format) -> str:
    """The `hidden_type` of the labels that `shape` was made for."""
    return shape.preprocessing.get("label_type", "")


def with_label_type(shape: Format, *types: str) -> Format:
    """`shape`, for labels of all these `hidden_type`s. Text holds any label."""
    others = {key: value for key, value in shape.preprocessing.items() if key != "label_type"}
    return input_format(shape.shape, others | ({"label_type": max(types)} if any(types) else {}))


def required[F](kind: type[F], shape: Format) -> F:
    """`shape`, if a model with it can read the data that `kind` is for."""
    if isinstance(shape, kind):
        return shape
    given = "image files" if kind is ImageFormat else "a table"
    if not isinstance(shape, ArrayFormat):
        raise TceemError(f"This model takes {_described(shape)}, not {given}. Use another model.")
    if kind is ImageFormat and len(shape.shape) == 3 and shape.shape[0] in (1, 3):
        raise TceemError(
            "This model was trained in Python, and does not say how image files become its "
            'inputs. Set ensemble.preprocessing = {"mean": 0, "std": 1} and save it again.'
        )
    raise TceemError(
        f"This model takes {_described(shape)}, not {given}. Give it those, in Python."
    )


def combined(first: Format, second: Format) -> Format:
    """The format under which the domains of two models read as they did."""
    if first == second:
        return first
    if isinstance(first, TableFormat) and isinstance(second, TableFormat):
        require_same_columns(first, second)
        return TableFormat.union([first, second])
    if any(types := [label_type_of(first), label_type_of(second)]):
        plain = combined(with_label_type(first, ""), with_label_type(second, ""))
        return with_label_type(plain, *types)
    if isinstance(first, ImageFormat) and isinstance(second, ImageFormat):
        ranges = {**second.ranges, **first.ranges}
        if replace(first, ranges=ranges) == replace(second, ranges={**ranges, **second.ranges}):
            return replace(first, ranges=ranges)
    one, two = (
        _described(shape) + (f" with {shape.preprocessing}" if type(first) is type(second) else "")
        for shape in (first, second)
    )
    raise TceemError(f"One model takes {one}, and another {two}. Learn the data into one model.")


def require_same_columns(first: TableFormat, second: TableFormat) -> None:
    """Refuse to join two models of which one reads a column that the other has never seen."""
    differing = []
    for one, other in (first, second), (second, first):
        keys = set(map(column_key, other.all_names))
        differing += [name for name in one.names if column_key(name) not in keys]
    if differing:
        raise TceemError(
            f"The models differ in the columns {quoted(differing)}, which one of them lacks. "
            "Learn the data into one model."
        )


def _described(shape: Format) -> str:
    if isinstance(shape, TableFormat):
        return "a table"
    return f"{'images' if isinstance(shape, ImageFormat) else 'tensors'} of the shape {shape.shape}"
