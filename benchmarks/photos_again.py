"""A second `tceem bench` on the same photos, in the reverse domain order, against the first."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import parser, seconds, show

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path, help="domain/class/image")
    given = options.parse_args()
    domains, times = sorted(path.name for path in given.data.iterdir()), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TCEEM_CACHE_DIR"] = f"{folder}/features"
        for order in domains, domains[::-1]:
            command = [sys.executable, "-m", "tceem_avalanche", "bench", "--stream", given.data]
            command += ["--methods", "tceem,replay", "--domains", ",".join(order), "--no-report"]
            command += ["--threads", str(given.threads), "--out", f"{folder}/{order[0]}"]
            times.append(seconds(lambda words=command: subprocess.run(words, check=True)))
    row = [f"{times[0]:.1f}", f"{times[1]:.1f}", f"{times[1] / times[0]:.2f}"]
    show("Seconds", ["First", "Second", "Ratio"], [row])
