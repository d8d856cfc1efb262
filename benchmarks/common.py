"""What the scripts in this folder share."""

import argparse
from pathlib import Path

from tceem_avalanche.report.formats import to_markdown
from tceem_avalanche.report.tables import Table
from tceem_avalanche.streams.catalogue import stream_specs
from tceem_avalanche.streams.stream import Stream


def parser(description: str | None, out: str, seeds: int) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data-dir", type=Path, help="a torchvision root")
    result.add_argument("--out", type=Path, default=Path("results", out))
    result.add_argument("--seeds", type=int, default=seeds)
    result.add_argument("--threads", type=int, default=1, help="per run")
    return result


def load(name: str, data_dir: Path | None) -> Stream:
    return stream_specs(name, data_dir)[0].load()


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(to_markdown(Table(title, header, rows)), flush=True)
