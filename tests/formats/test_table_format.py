import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch

from tceem_avalanche import TceemError
from tceem_avalanche.formats.input_format import input_format, require_same_columns
from tceem_avalanche.formats.reading import training_data
from tceem_avalanche.formats.tables.number_range import offset_and_scale
from tceem_avalanche.formats.tables.table_format import TableFormat


def table(count=60, seed=0, shift=0.0, **columns):
    random = np.random.default_rng(seed)
    values = {"x10": shift + random.normal(size=count), "x2": random.normal(size=count)}
    return pd.DataFrame({**values, "label": np.arange(count) % 2, **columns})


def own(source, known=None):
    (data,) = training_data(source).values()
    return data.own_format(known)


def tensor(shape, frame):
    return shape.tensor(shape.open(frame))


TABLES = [
    table(shift=1e9, site=np.nan, part=[2, 4] * 30),
    table(shift=2e9, site=["north", "south"] * 30, part=[2, "5more"] * 30),
    table(Site=[1.5, 2.5] * 30, part=np.nan).rename(columns={"x2": "X2"}),
]


def test_the_union_is_the_same_in_any_order_and_grouping():
    formats = list(map(own, TABLES))
    union = TableFormat.union(formats)
    assert [(c["name"], c["kind"], c.get("offset")) for c in union.columns] == [
        ("part", "category", None),
        ("part", "number", None),
        ("Site", "category", None),
        ("Site", "number", None),
        ("X2", "number", None),
        *(("x10", "number", offset) for offset in (None, 1e9, 2e9)),
    ]
    for first, *rest in permutations(formats):
        assert TableFormat.union([first, TableFormat.union(rest)]) == union
        assert TableFormat.union([first, first]) == first
        assert input_format(first.shape, json.loads(json.dumps(first.preprocessing))) == first


def test_a_records_positions_give_what_its_own_format_gives():
    formats = list(map(own, TABLES))
    union = TableFormat.union(formats)
    for shape, frame in zip(formats, TABLES, strict=True):
        found = tensor(union, frame)[:, shape.positions_in(union)]
        torch.testing.assert_close(found, tensor(shape, frame), rtol=0, atol=0)


def test_headers_that_one_table_tells_apart_stay_apart():
    shape = own(table(X2=np.linspace(0, 1, 60)))
    assert TableFormat.union([shape]) == shape and shape.positions_in(shape) == [0, 1, 2]


def test_an_empty_column_is_no_input_and_may_be_filled_later():
    first = own(table(site=np.nan))
    assert (first.shape, first.empty) == ((2,), ("site",))
    assert tensor(first, table()).shape == (60, 2)
    later = table(site=["day", "night"] * 30)
    assert own(later, first) == own(later)
    assert own(table(site=np.nan), own(later)) == first
    require_same_columns(first, own(later))
    with pytest.raises(TceemError, match="differ in the columns 'site'"):
        require_same_columns(own(table()), own(later))


def test_an_own_format_takes_nothing_from_the_model_but_is_checked_against_it():
    known = own(table(shift=1e9, tariff=1.1))
    later = table(seed=1, shift=2e9, tariff=0.3)
    assert own(later, known) == own(later) != known
    with pytest.raises(TceemError, match="lacks the model's columns 'tariff'"):
        own(table(), known)
    with pytest.raises(TceemError, match="the model lacks: 'w'"):
        own(later.assign(w=0.5), known)
    slip = table(3, tariff=[1, "low", 2])
    with pytest.raises(TceemError, match="row 1 has 'low' among the numbers of 'tariff'"):
        tensor(own(slip, known), slip)


@pytest.mark.parametrize("count", [3, 8, 25])
def test_a_small_top_up_has_the_format_of_a_large_one(count):
    rows = np.arange(400)
    large = table(
        400,
        shift=1234567890.0,
        name=[f"n{row}" for row in rows],
        city=[f"c{row % 40}" for row in rows],
        sensor_id=rows % 30,
        cycle=rows % 25,
        pressure=101325 + rows**2 / 10,
    ).sample(frac=1, random_state=0)
    shape = own(large)
    assert shape.names == ["city", "cycle", "pressure", "sensor_id", "x2", "x10"]
    assert own(large.sort_index()[:count], shape) == shape


@pytest.mark.parametrize("seed", range(20))
def test_float32_keeps_a_thousandth_of_the_spread_at_any_size(seed):
    random = np.random.default_rng(seed)
    spread = 10 ** random.uniform(-30, 30)
    values = spread * (random.normal(size=200) + 10 ** random.uniform(0, 11))
    found = {"offset": 0, "scale": 1} | offset_and_scale(values)
    kept = ((values - found["offset"]) / found["scale"]).astype(np.float32).astype(float)
    assert abs(kept * found["scale"] + found["offset"] - values).max() < 1e-3 * spread


def test_an_array_with_an_empty_column_keeps_its_width():
    values, labels = np.random.default_rng(0).normal(size=(6, 3)), [0, 1] * 3
    gaps = np.where([False, True, False], np.nan, values).astype(np.float32)
    assert own((gaps, labels)).names == ["0", "2"]
    assert own((values, labels), own((gaps, labels))).names == ["0", "1", "2"]
