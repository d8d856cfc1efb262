"""How many labels bfloat16 changes. DATA holds DOMAIN/class/image; a random half is learned."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import parser, show
from photos_speed import listed

from tceem_avalanche import ExpertEnsemble, learn
from tceem_avalanche.devices import full_precision, has_bfloat16

PATHS = {"bfloat16": nullcontext, "float32": full_precision}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path)
    given = options.parse_args()
    torch.set_num_threads(given.threads)
    assert has_bfloat16(torch.device("cpu")), "This processor has no bfloat16."
    photos = listed(given.data)
    test = photos.drop((train := photos.sample(frac=0.5, random_state=0)).index)
    found = {}
    with TemporaryDirectory() as folder:
        train.to_csv(file := Path(folder, "train.csv"), index=False)
        for learned, learning in PATHS.items():
            with learning():
                learn(model := ExpertEnsemble(), file, expert="head")
            for used, using in PATHS.items():
                with using():
                    labels = model.predict(list(test.path)).labels
                found[learned, used] = [model.class_names[label] for label in labels]
    rows = [
        [learned, used]
        + [
            f"{100 * (test.assign(own=own).own == other).mean():.2f}"
            for other in (test.label, found[learned, "float32"], found["float32", "float32"])
        ]
        for (learned, used), own in found.items()
    ]
    header = ["Learned in", "Used in", "Accuracy", "As in float32", "As the float32 model"]
    show(f"{len(test)} photos, %", header, rows)
