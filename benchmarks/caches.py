"""What each cache saves: a job that it serves, timed with it and without it.

The features on disk have `photos_again.py`. The backbone here has random weights.
"""

import tempfile
import time
from contextlib import nullcontext
from unittest.mock import patch

import torch
from common import learner, load, parser, show

from tceem_avalanche import Samples, registry, state
from tceem_avalanche.bench import run_experiment
from tceem_avalanche.data.answers import KeptAnswers
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.ensemble.task_set import TaskSet
from tceem_avalanche.features import lifted, oriented, packed
from tceem_avalanche.selectors.view import View


class Forgetful(dict):
    """Holds an entry until it has been read once."""

    def __getitem__(self, key):
        return self.pop(key)


def uncached(owner, name):
    return patch.object(owner, name, getattr(owner, name).__wrapped__)


def cases(data_dir):
    """Each cache, a job, and what turns the cache off."""
    name = "permuted-mnist:experiences=12:samples=500"
    stream, strategy = load(name, data_dir), learner(train_epochs=1)
    experiences = stream.first(2).benchmark().train_stream
    strategy.train(experiences)
    digit = next(iter(stream.test.values())).inputs[:1]
    photo = Samples(torch.rand(1, 3, 112, 112))
    backbone = registry.create("features", "timm:pretrained=false").prepare(photo)

    def predict():
        return [strategy.model.predict(digit) for _ in range(5)]

    def train():
        learner(train_epochs=1).train(experiences[0])

    def bench():
        settings = {"methods": "tceem:subspace", "training": {"epochs": 1}, "report": False}
        with tempfile.TemporaryDirectory() as out:
            run_experiment(streams=name, data_dir=data_dir, out=out, **settings)

    def embed():
        return [Samples(photo.inputs).features_of(backbone) for _ in range(10)]

    def project():
        return lifted.random_projection(torch.rand(256, 1000), 4096)

    def each_time(_, __, compute, *rest):
        return compute()

    def all_rows(_, question, rows, size, compute):
        return compute(torch.arange(len(rows)))

    yield "Derived parts", predict, patch.object(TaskSet, "derived", property(lambda _: {}))
    yield "Filters of the oriented features", predict, uncached(oriented, "_constants")
    yield "A batch's scores", predict, patch.object(View, "_remembered", each_time)
    yield "An experience's features", train, patch.object(Samples, "once", each_time)
    yield "Features across experiences", bench, patch.object(Cache, "get", each_time)
    yield "Answers across experiences", bench, patch.object(KeptAnswers, "of", all_rows)
    yield "A backbone's digest", embed, patch.object(state, "_DIGESTS", Forgetful())
    yield "A backbone's packed weights", embed, patch.object(packed, "_TWINS", Forgetful())
    yield "The random projection", project, uncached(lifted, "_projection")


def seconds(job, change):
    with change:
        start = time.process_time()
        job()
        return time.process_time() - start


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    torch.set_num_threads(arguments.threads)
    rows = []
    for cache, job, off in cases(arguments.data_dir):
        job()
        rows.append([cache, job.__name__, f"{seconds(job, off) / seconds(job, nullcontext()):.1f}"])
    show("Caches", ["Cache", "Job", "Time without it, over the time with it"], rows)
