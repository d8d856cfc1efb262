"""Ten selectors in one command against ten commands, by the clock."""

import subprocess
import sys
import tempfile
import time

from common import parser, show

SELECTORS = "subspace mahalanobis ncm fecam kmeans reconstruction ridge msp max-logit energy"


def seconds(methods, arguments):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tceem_avalanche", "bench", "--stream", "split-mnist"]
        command += ["--methods", ",".join(methods), "--out", out, "--no-report"]
        command += ["--threads", str(arguments.threads)]
        command += ["--data-dir", arguments.data_dir] if arguments.data_dir else []
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr)
        return time.perf_counter() - start


def main() -> None:
    arguments = parser(__doc__, "sharing", seeds=1).parse_args()
    methods = [f"tceem:{name}" for name in SELECTORS.split()]
    together, apart = seconds(methods, arguments), sum(seconds([m], arguments) for m in methods)
    row = [f"{together:.0f}", f"{apart:.0f}", f"{together / apart:.2f}"]
    show("Seconds for ten selectors", ["Together", "Apart", "Ratio"], [row])


if __name__ == "__main__":
    main()
