"""The paper's Tables 2 and 4 on synthetic images, read through the LivDet loaders."""

import warnings

from common import parser
from livdet_layouts import write_livdet_layouts

from tceem_avalanche.bench import run_experiment
from tceem_avalanche.report.formats import to_markdown
from tceem_avalanche.report.tables import pad_tables
from tceem_avalanche.results.store import Store


def main() -> None:
    arguments = parser(__doc__, "synthetic-livdet", seeds=1).parse_args()
    write_livdet_layouts(root := arguments.out / "images")
    warnings.filterwarnings("ignore", ".*other counts")
    second = "+".join(
        f"{root}/2020/{name}" for name in ("same-sensor", "other-sensor", "post-mortem")
    )
    test = root / "2020/test.csv"
    tables = {
        "table-2": f"livdet-2017-table:first={root}/first:root={root}/2017",
        "table-4": f"livdet-2020-table:first={root}/first:second={second}:test={test}",
    }
    for name, streams in tables.items():
        out = arguments.out / name
        run_experiment(
            streams=streams, seeds=arguments.seeds, threads=arguments.threads, out=out, report=False
        )
        print(to_markdown(pad_tables(Store(out).current())[0]))


if __name__ == "__main__":
    main()
