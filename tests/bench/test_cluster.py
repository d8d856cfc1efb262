"""Handing out runs, on workers in this process and with a stand-in for the run itself."""

import threading
import time
from collections import Counter
from dataclasses import fields, replace

import pytest
import torch
from distributed import Client, LocalCluster, get_worker

from tceem_avalanche import TceemError
from tceem_avalanche.bench import cluster as dispatch
from tceem_avalanche.bench.workspace import Run

RUN = Run(**dict.fromkeys(field.name for field in fields(Run)) | {"device": "cpu"})


@pytest.fixture
def cluster():
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=1, threads_per_worker=8, processes=False, **options) as cluster:
        yield cluster


def results(cluster, count, **changes):
    runs = {str(seed): replace(RUN, seed=seed, **changes) for seed in range(count)}
    return dict(dispatch.on_cluster(runs, cluster.scheduler_address))


def test_a_late_worker_gets_runs_and_a_gpu_of_its_own(cluster, monkeypatch):
    both = threading.Barrier(2, timeout=30)

    def execute(run):
        if run.seed == 0:
            cluster.scale(2)
        both.wait()
        return {"where": (get_worker().address, run.device, run.threads)}

    monkeypatch.setattr(dispatch, "execute", execute)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    places = Counter(result["where"] for result in results(cluster, 4, device="cuda").values())
    assert sorted((*place[1:], count) for place, count in places.items()) == [
        ("cuda:0", 8, 2),
        ("cuda:1", 8, 2),
    ]


def test_a_run_that_takes_its_workers_down_fails_alone(cluster, monkeypatch):
    def execute(run):
        if run.seed == 0:
            worker = get_worker()
            worker.loop.add_callback(worker.close, executor_wait=False)
            cluster.scale(len(cluster.worker_spec) + 1)
            time.sleep(0.3)
        return {"seed": run.seed}

    monkeypatch.setattr(dispatch, "execute", execute)
    found = results(cluster, 3)
    assert "3 workers died" in found.pop("0")["error"]
    assert found == {"1": {"seed": 1}, "2": {"seed": 2}}


@pytest.mark.parametrize(("theirs", "fits"), [("2.9.0+cu126", True), ("2.10.0", False)])
def test_a_workers_versions_are_checked(theirs, fits, cluster, monkeypatch):
    answers = iter([{"torch": "2.9.0+cpu"}, {"torch": theirs}])
    monkeypatch.setattr(dispatch, "versions", lambda: next(answers))
    monkeypatch.setattr(dispatch, "execute", lambda run: {})
    if fits:
        assert results(cluster, 1) == {"0": {}}
    else:
        with pytest.raises(TceemError, match=r"has torch 2\.10\.0, and this machine 2\.9\.0"):
            results(cluster, 1)


def test_workers_that_each_see_their_own_gpu_first_take_that_one(cluster, monkeypatch):
    both, rotations = threading.Barrier(2, timeout=30), iter(["0,1", "1,0"])
    cluster.scale(2)
    monkeypatch.setattr(dispatch, "execute", lambda run: {"device": (both.wait(), run.device)[1]})
    monkeypatch.setattr(Client, "run", lambda _, __, workers, **more: {workers[0]: next(rotations)})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    assert list(results(cluster, 2, device="cuda").values()) == [{"device": "cuda:0"}] * 2
