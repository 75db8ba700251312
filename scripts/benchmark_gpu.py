"""Run the CUDA tests, then time the GPU targets. `--device cpu --scale 0.002` tries the timings' code without a GPU."""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from benchmark_everything import cohort_frame, roles_of
from peers import NETWORK, pycox_seconds

import torchsurv_mix as tsm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cuda")
parser.add_argument("--scale", type=float, default=1, help="a factor on every number of subjects")
asked = parser.parse_args()
device, million = asked.device, int(10**6 * asked.scale)


def wall_seconds(work: Callable[[], object], *_: object) -> float:
    began = perf_counter()
    work()
    if device != "cpu":
        torch.cuda.synchronize()
    return perf_counter() - began


def fit_seconds(make: Callable[[int], tsm.Cohort], subjects: int, model: str, **options: object) -> float:
    tsm.fit(make(1000), model, device=device, **options)
    cohort = make(subjects)
    return wall_seconds(lambda: tsm.fit(cohort, model, device=device, **options).hazard_ratio())


def mixture(subjects: int, exposures: int = 10) -> tsm.Cohort:
    return tsm.simulate("nonlinear", subjects=subjects, exposures=exposures).cohort


def plain(subjects: int) -> tsm.Cohort:
    frame = cohort_frame("plain", subjects)
    return tsm.Cohort.from_frame(frame, **roles_of(frame))


def show(work: str, measured: str, target: str) -> None:
    print(f"| {work} | {measured} | {target} |", flush=True)


if device != "cpu":
    if not torch.cuda.is_available():
        raise SystemExit("There is no GPU.")
    print(torch.cuda.get_device_name(device), "with torch", torch.__version__)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "gpu"], cwd=Path(__file__).parents[1])
    print("The CUDA tests", "FAILED" if tests.returncode else "passed")
warnings.simplefilter("ignore", tsm.FitWarning)

show(
    f"`cox`, {million:,} x 20, 1,000 replicates",
    f"{fit_seconds(lambda n: mixture(n, 20), million, 'cox'):.3g} s",
    "10 s",
)
each = fit_seconds(plain, million // 10, "neural_cox", **NETWORK | {"draws": 200}) / 200
theirs = pycox_seconds("CoxPH", cohort_frame("plain", million // 10), device, wall_seconds)
show(f"`neural_cox`, {million // 10:,} subjects, 200 replicates", f"{theirs / each:.3g}x pycox", "50x")
for name in ("anova_gp", "gp"):
    show(f"`{name}`, {million:,} subjects", f"{fit_seconds(mixture, million, name):.3g} s", "60 s")
taken = fit_seconds(lambda n: tsm.simulate("wce", subjects=n).cohort, million, "distributed_lag", max_lag=12)
show(f"`distributed_lag`, {million:,} subjects", f"{taken:.3g} s", "60 s")
fit, profiles = tsm.fit(plain(10_000), "cox", device=device), cohort_frame("plain", million // 100)
fit.predict_survival(profiles[:10], [1])
taken = wall_seconds(lambda: fit.predict_survival(profiles, np.linspace(0.1, 10, 100)))
show(f"1,000 draws x {len(profiles):,} profiles x 100 times", f"{taken:.3g} s", "1 s")
