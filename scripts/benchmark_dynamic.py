"""Time the dynamic model beside R's dynamichazard, and measure its bands' coverage. The data folder holds pbc2.csv."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import arguments, r_seconds, seconds, show

import numpy as np
import pandas as pd

import torchsurv_mix as tsm

BINS, EXPOSURES = 30, ["a", "b", "c", "d", "e"]
# For R, each of our filters' names there, and the tutorial's starting variances for it.
PEERS = {
    "global": ("EKF", "diag(100, 6)", 0.01),
    "extended": ("EKF", "diag(100, 6)", 0.01),
    "sequential": ("SMA", "diag(100, 6)", 0.01),
    "unscented": ("UKF", "diag(c(0.1, 0.001, rep(0.1, 4)))", 0.0001),
}
READ = """
suppressMessages(library(dynamichazard)); d <- read.csv(args[1])
control <- function(method) ddhazard_control(method = method, eps = 0.001, n_threads = 1)
"""
PBC = """
seconds(function() suppressMessages(ddhazard(
  Surv(tstart, tstop, death == 2) ~ age + edema + log(albumin) + log(protime) + log(bili), d, id = d$id, by = 100,
  max_T = 3600, Q_0 = {1}, Q = diag({2}, 6), control = control("{0}")
)), 21)
"""
LARGE = """
seconds(function() fit <<- suppressMessages(ddhazard(
  Surv(time, event) ~ a + b + c + d + e, d, id = seq_len(nrow(d)), by = 1, max_T = 30, Q_0 = diag(1, 6),
  Q = diag(0.01, 6), control = control("EKF")
)))
write.csv(fit$state_vecs[-1, -1], args[2], row.names = FALSE)
"""


def walks(rng: np.random.Generator) -> np.ndarray:
    """[bins, exposures]."""
    return rng.normal(0, 0.3, 5) + rng.normal(0, 0.08, (BINS, 5)).cumsum(0)


def curves(_: np.random.Generator) -> np.ndarray:
    """A decay, a wave, a trend, a jump and a constant."""
    t = (np.arange(BINS) + 0.5) / BINS
    return np.stack([np.exp(-4 * t), 0.5 * np.sin(2 * np.pi * t), 0.6 * t - 0.3, 0.5 * (t > 0.5), 0.3 + 0 * t], 1)


def simulated(subjects: int, paths: np.ndarray, rng: np.random.Generator, design: str = "") -> pd.DataFrame:
    """Logistic hazards in unit bins. `design` gives clusters of near twins, or weights that favour the events."""
    x, chance = rng.standard_normal((subjects, 5)), rng.random((subjects, BINS))
    cluster = np.arange(subjects) // 4
    if design in ("clusters", "survey"):
        twin = np.where(rng.random(subjects) < 0.8, 4 * cluster, np.arange(subjects))
        x, chance = x[twin], chance[twin]
    dies = chance < 1 / (1 + np.exp(4.2 - np.linspace(0, 0.5, BINS) - x @ paths.T))
    onset, lost = (
        np.where(dies.any(1), dies.argmax(1) + 1, BINS + 1),
        rng.integers(5, 2 * BINS, subjects).clip(max=BINS),
    )
    frame = pd.DataFrame(x, columns=EXPOSURES).assign(time=np.minimum(onset, lost), event=(onset <= lost).astype(int))
    kept = np.where(frame["event"], 1, 0.3) * np.where(x[:, 0] > 0, 1, 0.4) if design in ("weights", "survey") else 1.0
    frame = frame.assign(weight=1 / kept, cluster=cluster, psu=cluster % 2, stratum=cluster // 2 % 15)
    return frame[rng.random(subjects) < kept]


def fitted(frame: pd.DataFrame, roles: dict[str, object], **options: object) -> pd.DataFrame:
    """From the table to the bands, as R's call goes."""
    return tsm.fit(tsm.Cohort.from_frame(frame, **roles), "dynamic", device="cpu", **options).coefficient_paths()


def pbc2(folder: Path, rscript: str) -> None:
    frame, labs = pd.read_csv(folder / "pbc2.csv").eval("died = death == 2"), ["albumin", "protime", "bili"]
    roles = {"time": "tstop", "event": "died", "entry": "tstart", "id": "id", "log": labs}
    roles |= {"exposures": labs, "covariates": ["age", "edema"]}
    for name, peer in PEERS.items():
        ours = seconds(partial(fitted, frame, roles, by=100, max_time=3600, filter=name), 21)
        theirs = r_seconds(READ + PBC.format(*peer), folder / "pbc2.csv", rscript=rscript)
        show(f"pbc2, `{name}`", ours, f"dynamichazard, {peer[0]}", *theirs)


def large(_: Path, rscript: str) -> None:
    rng, roles = np.random.default_rng(0), {"time": "time", "event": "event", "exposures": EXPOSURES}
    truth = walks(rng)
    frame = simulated(100_000, truth, rng)
    with TemporaryDirectory() as scratch:
        data, answer = Path(scratch, "data.csv"), Path(scratch, "paths.csv")
        frame.to_csv(data, index=False)
        (theirs,) = r_seconds(READ + LARGE, data, answer, rscript=rscript)
        print(f"dynamichazard's error: {np.sqrt(np.mean((pd.read_csv(answer).to_numpy() - truth) ** 2)):.4f}")
    for name in ("global", "extended"):
        work = partial(fitted, frame, roles, by=1, filter=name)
        show(f"100,000 subjects, `{name}`", seconds(work), "dynamichazard, EKF", theirs)
        print(f"Our error: {np.sqrt(np.mean((work()['estimate'][BINS:] - truth.T.ravel()) ** 2)):.4f}")
    print(f"A million: {seconds(partial(fitted, simulated(1_000_000, truth, rng), roles, by=1), 1, False):.3g} s")


def covered(truth: Callable, subjects: int, design: str = "", replicates: int = 100, **options: object) -> None:
    roles = {"time": "time", "event": "event", "exposures": EXPOSURES}
    roles |= {"weights": "weight"} if design in ("weights", "survey") else {}
    roles |= {"clusters": {"cluster": "cluster"}, "survey": {"cluster": "psu", "design_strata": "stratum"}}.get(
        design, {}
    )
    inside, squares = [], []
    for seed in range(1000, 1000 + replicates):  # The priors were chosen on lower seeds.
        rng = np.random.default_rng(seed)
        paths = truth(rng)
        table = fitted(simulated(subjects, paths, rng, design), roles, by=1, seed=seed, **options)[BINS:]
        inside.append(((table["lower"] <= paths.T.ravel()) & (paths.T.ravel() <= table["upper"])).to_numpy())
        squares.append(np.mean((table["estimate"] - paths.T.ravel()) ** 2))
    by_term = np.reshape(inside, (replicates, 5, BINS)).mean((0, 2))
    label = f"{truth.__name__}, {subjects:,}, {design or options or 'default'}"
    print(f"| {label} | {by_term.mean():.3f} | {by_term.min():.3f} | {np.mean(squares) ** 0.5:.3f} |", flush=True)


def coverage(*_: object) -> None:
    warnings.simplefilter("error", tsm.FitWarning)
    for truth in (walks, curves):
        for subjects in (500, 2000, 10_000):
            covered(truth, subjects)
    for name in ("extended", "unscented", "sequential"):
        covered(curves, 2000, filter=name)
    covered(curves, 2000, order=2)
    for design in ("weights", "clusters", "survey"):
        covered(curves, 4000, design)


def constancy(*_: object) -> None:
    """How often the test rejects at 0.05, for each term."""
    roles = {"time": "time", "event": "event", "exposures": EXPOSURES}
    constant = np.tile([1.2, -0.6, 0.3, 0, 0], (BINS, 1))
    for label, subjects, design in (("constant", 300, ""), ("constant", 2000, "weights"), ("curves", 2000, "")):
        rejected = []
        for seed in range(100):
            rng = np.random.default_rng(seed)
            frame = simulated(subjects, constant if label == "constant" else curves(rng), rng, design)
            cohort = tsm.Cohort.from_frame(frame, **roles, weights="weight" if design else None)
            table = tsm.fit(cohort, "dynamic", draws=40, device="cpu").compare_paths()
            rejected.append(table.groupby("term")["p"].max() < 0.05)
        print(f"| {label}, {subjects:,} {design} | {np.mean(rejected):.3f} | {np.mean(rejected, 0)} |", flush=True)


CASES = {"constancy": constancy, "pbc2": pbc2, "large": large, "coverage": coverage}

if __name__ == "__main__":
    asked = arguments(__doc__, list(CASES))
    for case in asked.only:
        CASES[case](asked.data, asked.rscript)
