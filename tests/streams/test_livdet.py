import pytest
from livdet_layouts import write_livdet_layouts

from tceem_avalanche import TceemError, make_stream
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.bench.plan import PAD_METHODS
from tceem_avalanche.errors import TceemWarning
from tceem_avalanche.report.tables import pad_tables
from tceem_avalanche.results.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*other counts")
QUICK = {"training": {"epochs": 1, "expert": "mlp:hidden=4"}, "report": False}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_livdet_layouts(folder := tmp_path_factory.mktemp("livdet"), count=12)
    return folder


def test_all_four_subsets_in_sequence(root):
    with pytest.warns(TceemWarning) as caught:
        benchmark = make_stream("livdet-2017", root=root / "2017")
    assert "train: (6, 6), in the paper (2469, 2468)" in str(caught[0].message)
    assert [e.task_name for e in benchmark.train_stream] == [
        "clarkson",
        "warsaw",
        "notre-dame",
        "iiitd-wvu",
    ]
    assert [(e.name, e.task_name) for e in benchmark.test_stream[1:3]] == [
        ("warsaw known", "warsaw"),
        ("warsaw unknown", "warsaw"),
    ]
    for experience in benchmark.test_stream:
        assert list(experience.dataset.targets) == [
            int(bool(kind)) for kind in experience.attack_types
        ]
        assert sum(experience.dataset.targets) == 6


def test_table_2_has_the_papers_rows_and_columns(root, tmp_path):
    frame = run_experiment(
        streams=f"livdet-2017-table:root={root / '2017'}:first={root / 'first'}",
        out=tmp_path,
        **QUICK,
    )
    assert frame["error"].isna().all()
    table = pad_tables(Store(tmp_path).current())[0]
    assert [row[0] for row in table.rows] == list(PAD_METHODS.values())
    assert len(table.header) == 1 + 10 and all(all(row) for row in table.rows)
    assert "cannot resolve" in table.notes[0]


def test_table_4_is_scored_on_a_test_set_of_no_task(root, tmp_path):
    second = "+".join(str(root / "2020" / name) for name in ("other-sensor", "post-mortem"))
    stream = (
        f"livdet-2020-table:first={root / 'first'}:second={second}:test={root / '2020/test.csv'}"
    )
    frame = run_experiment(streams=stream, out=tmp_path, **QUICK)
    assert list(frame["stream"].unique()) == [
        f"livdet-2020 {n}" for n in ("other-sensor", "post-mortem", "combined")
    ]
    assert frame[["error", "bwt", "routing_error"]].isna().all(axis=None)
    assert "tceem:oracle" not in set(frame["method"])
    attacks_only = frame[
        frame["stream"].str.endswith("mortem") & (frame["method"] == "Task 2 Expert Model")
    ]
    assert attacks_only["accuracy"].item() == 0.5


def test_missing_data_is_explained(tmp_path):
    with pytest.raises(TceemError, match="signed licence"):
        make_stream("livdet-2017", data_dir=tmp_path)
