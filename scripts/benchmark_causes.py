"""casebase against R's casebase and fine_gray against cmprsk, with their growth and their intervals' coverage.

The data folder holds erspc.csv, written from the R package casebase.
"""

import io
import tempfile
import warnings
from pathlib import Path

import timing

import numpy as np
import pandas as pd

import torchsurv_mix as tsm

ERSPC = {"time": "Follow.Up.Time", "event": "DeadOfPrCa", "exposures": ["ScrArm"]}
COLUMNS = [f"x{number}" for number in range(1, 6)]
CURVE_TIMES = 50
R_CASEBASE = """
suppressMessages({library(casebase); library(splines)})
d <- read.csv(args[1], stringsAsFactors = TRUE)
new <- d[seq(1, nrow(d), length.out = 1000), "ScrArm", drop = FALSE]
seconds(function() fit <<- fitSmoothHazard(DeadOfPrCa ~ bs(Follow.Up.Time) + ScrArm, d, "Follow.Up.Time", ratio = 100))
seconds(function() absoluteRisk(fit, seq(0, 14, length.out = as.integer(args[2])), new), 1)
"""
R_CMPRSK = """
d <- read.csv(args[1])
seconds(function() cmprsk::crr(d$time, d$event, as.matrix(d[paste0("x", 1:5)])), 1)
"""


def competing(subjects: int, seed: int = 0, late: bool = False) -> pd.DataFrame:
    """Fine and Gray's simulation. x1 has a log subdistribution hazard ratio of 0.5 for the first cause."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((subjects, len(COLUMNS))), columns=COLUMNS)
    rest = (1 - (1 - rng.uniform(size=subjects)) ** np.exp(-0.5 * frame.x1)) / 0.5
    first = rest < 1
    onset = np.where(first, -np.log1p(-rest.where(first, 0)), rng.exponential(np.exp(-0.5 * frame.x2)))
    return observed(frame, onset, 2 - first, rng, late)


def observed(
    frame: pd.DataFrame, onset: np.ndarray, cause: np.ndarray, rng: np.random.Generator, late: bool
) -> pd.DataFrame:
    entry = rng.uniform(-0.5, 0.7, len(frame)).clip(min=0) * late
    lost = entry + rng.uniform(0.2, 3, len(frame))
    frame = frame.assign(entry=entry, time=np.minimum(onset, lost), event=cause * (onset <= lost))
    return frame.assign(weight=rng.lognormal(0, 0.6, len(frame)))[entry < onset]


def cohort_of(frame: pd.DataFrame, **roles: str) -> tsm.Cohort:
    return tsm.Cohort.from_frame(frame, "time", "event", COLUMNS, causes=[1, 2], **roles)


def casebase(data: Path, rscript: str) -> None:
    frame, times = pd.read_csv(data / "erspc.csv"), np.linspace(0, 14, CURVE_TIMES)
    profiles = frame.iloc[np.linspace(0, len(frame) - 1, 1000).astype(int)]
    theirs = timing.r_seconds(R_CASEBASE, data / "erspc.csv", CURVE_TIMES, rscript=rscript)

    def fitted(draws: int) -> tsm.Fit:
        return tsm.fit(tsm.Cohort.from_frame(frame, **ERSPC), "casebase", draws, device="cpu")

    timing.show("ERSPC, the fit", timing.seconds(lambda: fitted(0)), "casebase", theirs[0])
    for draws in (0, 1000):
        ours = timing.seconds(lambda draws=draws: fitted(draws).predict_incidence(profiles, times))
        timing.show(f"ERSPC, the fit and 1,000 curves, draws={draws}", ours, "casebase", sum(theirs))
    cohort = tsm.Cohort.from_frame(frame, **ERSPC)

    def plot() -> None:
        tsm.plots.population_time(tsm.population_time(cohort, "ScrArm", ratio=100)).savefig(io.BytesIO(), dpi=150)

    print(f"| The population-time plot, as a PNG | {timing.seconds(plot):.2g} s |")


def fine_gray(data: Path, rscript: str) -> None:
    """cmprsk fits one cause, with its sandwich errors. Ours fits both."""
    frame = competing(10_000)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(f"{folder}/d.csv", index=False)
        (theirs,) = timing.r_seconds(R_CMPRSK, f"{folder}/d.csv", rscript=rscript)
    for draws in (0, 1000):
        ours = timing.seconds(
            lambda draws=draws: tsm.fit(cohort_of(frame), "fine_gray", draws, device="cpu"), 1 if draws else 5
        )
        timing.show(f"10,000 subjects, draws={draws}", ours, "cmprsk", theirs)


def growth(data: Path, rscript: str) -> None:
    for subjects in (10_000, 100_000, 1_000_000):
        cohort = cohort_of(competing(subjects))
        times = [
            timing.seconds(lambda c=cohort, o=options: tsm.fit(c, draws=0, device="cpu", **o), 1, subjects < 20_000)
            for options in ({"model": "fine_gray"}, {"model": "casebase", "ratio": 10})
        ]
        print(f"| {subjects:,} subjects | fine_gray {times[0]:.3g} s | casebase {times[1]:.3g} s |", flush=True)


def coverage(data: Path, rscript: str, replicates: int = 300, subjects: int = 600) -> None:
    """Of x1's coefficient, and of the first cause's incidence by time 1 for x1 = 1 and the rest at zero."""
    profile, total = pd.DataFrame([[1.0, 0, 0, 0, 0]], columns=COLUMNS), 0.5 * np.exp(0.5) + 0.4

    def weibull(subjects: int, seed: int, late: bool) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.standard_normal((subjects, len(COLUMNS))), columns=COLUMNS)
        rates = np.array([0.5 * np.exp(0.5 * frame.x1), 0.4 * np.exp(0.5 * frame.x2)])
        onsets = rng.exponential(1 / rates) ** (1 / 1.3)
        return observed(frame, onsets.min(0), 1 + onsets.argmin(0), rng, late)

    for model, simulate, risk in (
        ("fine_gray", competing, 1 - (1 - 0.5 * (1 - np.exp(-1))) ** np.exp(0.5)),
        ("casebase", weibull, (1 - 0.4 / total) * -np.expm1(-total)),
    ):
        for roles in ({}, {"entry": "entry", "weights": "weight"}):
            covered = []
            for seed in range(replicates):
                fit = tsm.fit(cohort_of(simulate(subjects, seed, bool(roles)), **roles), model, 199, seed, "cpu")
                lines = pd.concat([fit.coefficients()[:1], fit.predict_incidence(profile, [1.0], start=0)])
                covered.append((lines.lower <= [0.5, risk]) & (lines.upper >= [0.5, risk]))
            print(model, list(roles), np.mean(covered, 0).round(3), flush=True)


def predictors(data: Path, rscript: str) -> None:
    models = {
        name: {"model": "casebase", "predictor": name} for name in ("linear", "elastic_net", "boosted_trees", "network")
    }
    models["smooth"] = {"model": "casebase", "smooth": [f"x{number}" for number in range(1, 11)]}
    table = tsm.study(models, ["linear", "nonlinear"], 20, seed=100, device="cpu")
    print(table.round(3).to_string())


if __name__ == "__main__":
    cases = {case.__name__: case for case in (casebase, fine_gray, growth, coverage, predictors)}
    words = timing.arguments(__doc__, list(cases))
    warnings.simplefilter("ignore", tsm.FitWarning)
    for name in words.only:
        cases[name](words.data, words.rscript)
