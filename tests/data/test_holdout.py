import torch
from hypothesis import given
from hypothesis import strategies as st

from tceem_avalanche.data.holdout import stratified_split

ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(-3, 15)), min_size=1, max_size=80)


def test_the_split_without_groups_is_the_released_one():
    assert stratified_split(torch.arange(20) % 3 * 7, 0.3, seed=5)[1].tolist() == [
        0,
        3,
        4,
        11,
        17,
        19,
    ]


@given(ROWS, st.integers(0, 99))
def test_groups_stay_whole_and_every_class_is_kept(rows, seed):
    labels, groups = torch.tensor(rows).T
    rest, held = stratified_split(labels, 0.2, seed, groups)
    assert sorted([*rest.tolist(), *held.tolist()]) == list(range(len(rows)))
    assert not set(groups[rest].tolist()) & set(groups[held].tolist())
    assert set(labels[rest].tolist()) == set(labels.tolist())
    assert held.equal(stratified_split(labels, 0.2, seed, 100 - 3 * groups)[1])
    alone = stratified_split(labels, 0.2, seed, torch.arange(len(rows)))[1]
    assert alone.equal(stratified_split(labels, 0.2, seed)[1])


def test_the_share_is_met_as_nearly_as_groups_allow():
    rows = torch.arange(1000)
    for labels in rows % 2, rows // 10 % 2:  # within a subject, and between subjects
        held = stratified_split(labels, 0.2, 0, rows // 10)[1]
        assert labels[held].bincount().tolist() == [100, 100]
    one_large = torch.where(rows < 700, 0, rows)
    assert len(stratified_split(rows % 2, 0.2, 0, one_large)[1]) == 200
    assert len(stratified_split(rows % 2, 0.2, 0, rows // 550)[1]) == 450
    assert len(stratified_split(rows % 2, 0.2, 0, rows * 0)[1]) == 0
