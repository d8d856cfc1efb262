"""The README's figure, from the stored runs of split_mnist.toml."""

import sys
from pathlib import Path

from tceem_avalanche.report.accuracy_figures import along_stream
from tceem_avalanche.report.canvas import style
from tceem_avalanche.report.tables import by_stream
from tceem_avalanche.results.store import Store

if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "results/split-mnist")
    runs = by_stream(Store(folder).current())["split-mnist"]
    with style():
        shown = {name: runs[name] for name in ("tceem", "replay", "gem", "lwf", "ewc", "naive")}
        along_stream(shown).savefig(
            Path(__file__).parents[1] / "docs/figures/split-mnist.png", dpi=110
        )
