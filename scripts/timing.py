"""What the benchmarks share: one thread, CPU seconds, R as a peer, and the table of ratios."""

import argparse
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import process_time

# These take effect only if set before NumPy and torch load, so a benchmark imports this module first.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

R_TIMER = """
seconds <- function(work, repeats = 3) {
  cat("seconds", median(replicate(repeats, sum(system.time(work())[1:2]))), "\\n")
}
"""


def arguments(description: str | None, cases: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the CSV files")
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--rscript", default="Rscript", help="the R that has the peers")
    return parser.parse_args()


def seconds(work: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    """The median CPU time of `work`, after one run to warm up."""
    times = []
    for _ in range(repeats + warm):
        began = process_time()
        work()
        times.append(process_time() - began)
    return median(times[warm:])


def r_seconds(code: str, *words: object, rscript: str = "Rscript") -> list[float]:
    """Run R code that calls `seconds(function() ...)`, with `words` in `args`, and return those times."""
    script = f"{R_TIMER}\nargs <- commandArgs(TRUE)\n{code}\n"
    run = subprocess.run([rscript, "-", *map(str, words)], input=script, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return [float(line.split()[1]) for line in run.stdout.splitlines() if line.startswith("seconds ")]


def show(work: str, ours: float, peer: str, theirs: float) -> None:
    print(f"| {work} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.1f}x |", flush=True)
