"""One model with and without its adapters: accuracy and familiarity.

DATA is what `tceem bench --stream` takes. The model is saved after each task, and a later run with
the same --out goes on from there.
"""

import time
from dataclasses import replace

import torch
from common import parser, show

from tceem_avalanche import ExpertEnsemble, Samples
from tceem_avalanche.data.cache import Cache
from tceem_avalanche.experts.architectures import AutoExpert
from tceem_avalanche.experts.training import Training
from tceem_avalanche.features.pretrained import DEFAULT_SIZE, Timm
from tceem_avalanche.learning.draft import Draft
from tceem_avalanche.learning.plain_loop import trained_in_plain_loop
from tceem_avalanche.seeding import seeded
from tceem_avalanche.streams.catalogue import stream_specs

#: So many images of the next task stand for unknown classes.
STRANGERS = 200


def learned(model: ExpertEnsemble, name: str, samples: Samples) -> ExpertEnsemble:
    draft = Draft(model.records, name, samples, AutoExpert(), seed=0)
    with seeded(0, name):
        draft.prepare()
        expert = draft.train(lambda: trained_in_plain_loop(draft, Training()))
    return ExpertEnsemble.of(draft.joined(expert))


def without_adapters(model: ExpertEnsemble) -> ExpertEnsemble:
    tasks = tuple(replace(task, adapters=()) for task in model.tasks)
    return ExpertEnsemble.of(replace(model.records, tasks=tasks))


def percent(flags: torch.Tensor) -> str:
    return f"{100 * flags.float().mean():.1f}"


if __name__ == "__main__":
    options = parser(__doc__, out="photos-mean.model")
    options.add_argument("data")
    options.add_argument("--experiences", type=int)
    options.add_argument("--first", type=int, help="tasks to learn; the next gives strangers")
    options.add_argument("--size", type=int, default=DEFAULT_SIZE)
    options.add_argument("--device", default="cpu")
    given = options.parse_args()
    torch.set_num_threads(given.threads)
    stream = stream_specs(given.data, None, given.experiences, size=given.size)[0].load()
    names = list(stream.train)[: given.first]
    model = ExpertEnsemble(features=Timm(size=given.size))
    if given.out.exists():
        model = ExpertEnsemble.load(given.out, device=given.device)
    given.out.parent.mkdir(parents=True, exist_ok=True)
    for name in names[len(model.tasks) :]:
        start = time.process_time()
        model = learned(model, name, stream.train[name].samples(given.device, Cache()))
        model.save(given.out)
        kept = "with" if model.tasks[-1].adapters else "without"
        print(f"{name}: {time.process_time() - start:.0f} CPU seconds, {kept} adapters", flush=True)

    pair, rows = (without_adapters(model), model), []
    for name in list(stream.test)[: len(names) + 1]:
        test = stream.test[name].samples(given.device)
        test = test if name in names else test.at_most(STRANGERS)
        found = [one.predict(test.inputs) for one in pair]
        accuracies = [percent(one.labels == test.labels) for one in found]
        unfamiliar = [percent(one.familiarity < 0.05) for one in found]
        rows.append([name + ", not learned" * (name not in names), *accuracies, *unfamiliar])
    header = ["Test set", "Accuracy, frozen", "Adapted", "Familiarity < 0.05, frozen", "Adapted"]
    show("%", header, rows)
