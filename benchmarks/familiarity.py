"""What `min_familiarity` rejects of a task's own inputs and of strangers, by the task's size."""

from pathlib import Path

import numpy as np
import torch
from common import load, parser, show

from tceem_avalanche import ExpertEnsemble, Samples
from tceem_avalanche.experts.architectures import NoExpert
from tceem_avalanche.learning.experts import Expert
from tceem_avalanche.learning.fitting import with_task
from tceem_avalanche.streams.own import own_stream

SIZES, DRAWS, TESTED = (20, 75, 300, 10_000), 5, 300


def rejected(everything: Samples, strangers: list[Samples], records, size: int, seed: int):
    order = torch.randperm(len(everything), generator=torch.Generator().manual_seed(seed))
    own, task = everything.subset(order[:TESTED]), everything.subset(order[TESTED:][:size])
    expert = Expert(NoExpert()(len(task.classes)), task.classes)
    model = ExpertEnsemble.of(with_task(records, "task", task, expert, seed))
    familiarity = [model.predict(samples).familiarity for samples in (own, *strangers)]
    shares = [familiarity[0] < 0.05, *(part < 0.01 for part in familiarity)]
    return [100 * float(share.float().mean()) for share in shares]


def rows(name: str, source, other: torch.Tensor):
    everything = Samples(source.inputs, source.labels)
    noise = torch.rand_like(other[:50])
    strangers = [Samples(inputs) for inputs in (noise, 0 * noise[:1], other)]
    records = ExpertEnsemble(fusion="calibrated").records
    records = records.annotated(features=records.features.prepare(everything))
    for samples in everything, *strangers:
        samples.features_of(records.features)
    for size in (size for size in SIZES if size + TESTED <= len(everything)):
        shares = [rejected(everything, strangers, records, size, seed) for seed in range(DRAWS)]
        yield [name, f"{size:,}", *(f"{share:.1f}" for share in np.mean(shares, 0))]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--photos", type=Path, help="holds office-caltech and solar-cells")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    digits = load("rotated-mnist:experiences=1:samples=10300", arguments.data_dir).train
    clothes = load("split-fashion:samples=1000", arguments.data_dir).train
    others = torch.cat([source.inputs[:40] for source in clothes.values()])
    table = list(rows("MNIST", *digits.values(), others))
    if arguments.photos:
        amazon, mono = (
            own_stream(arguments.photos / folder, (domain,)).train[domain]
            for folder, domain in (("office-caltech", "amazon"), ("solar-cells", "mono"))
        )
        for name, own, other in ("Amazon photos", amazon, mono), ("Solar cells", mono, amazon):
            table += rows(name, own, other.inputs.read(range(0, len(other), 12)))
    header = ["Task", "Size", "Own at 0.05", "Own at 0.01", "Noise", "Black", "Other data set"]
    show("Rejected, in %", header, table)


if __name__ == "__main__":
    main()
