"""Time anova_gp beside mgcv, and bkmr beside R's bkmr. The data folder holds mixture_1000.csv."""

import warnings
from itertools import count
from pathlib import Path

from timing import arguments, r_seconds, seconds, show

from benchmark_core import READ, mixture

import torchsurv_mix as tsm

MGCV = """
suppressMessages(library(mgcv))
formula <- reformulate(c(sprintf("ti(%s)", colnames(x)), "ti(A1, A4)"), "time")
seconds(function() gam(formula, cox.ph(), d, weights = event), 5)
"""
BKMR = """
suppressMessages(library(bkmr))
long <- survSplit(Surv(time, event) ~ ., d, cut = quantile(d$time, 1:4 / 5), episode = "bin")
z <- scale(as.matrix(long[c("bin", colnames(x))])); knots <- kmeans(z, 50, 50)$centers
for (iterations in as.integer(args[2:3])) seconds(function() suppressMessages(kmbayes(
  long$event, z, iter = iterations, family = "binomial", varsel = TRUE, ztest = 2:11, knots = knots, verbose = FALSE
)), 1)
"""
SEEDS = 10
# R's 1,000 iterations take minutes, so two short runs give its cost for each.
SHORT_RUNS = (10, 70)


def over_seeds(cohort: tsm.Cohort, model: str, repeats: int, **options: object) -> float:
    """The mean time to converged chains."""
    seeds, endings = count(), []

    def fit() -> None:
        endings.append(tsm.fit(cohort, model, seed=next(seeds), device="cpu", **options).statistics["sampling"])

    mean = sum(seconds(fit, 1, warm=not repeat) for repeat in range(repeats)) / repeats
    if set(endings) != {"converged"}:
        raise SystemExit(f"Not every {model} fit converged: {endings}")
    return mean


def anova_gp(folder: Path, rscript: str) -> None:
    ours = over_seeds(mixture(folder)[1], "anova_gp", SEEDS)
    show(
        "`anova_gp`, converged",
        ours,
        "one mgcv spline Cox fit",
        *r_seconds(READ + MGCV, folder / "mixture_1000.csv", rscript=rscript),
    )


def bkmr(folder: Path, rscript: str) -> None:
    frame, cohort = mixture(folder)
    setting = {"bins": list(frame["time"].quantile([0.2, 0.4, 0.6, 0.8])), "partial_bins": "whole"}
    short, long = r_seconds(READ + BKMR, folder / "mixture_1000.csv", *SHORT_RUNS, rscript=rscript)
    theirs = short + (long - short) * (1000 - SHORT_RUNS[0]) / (SHORT_RUNS[1] - SHORT_RUNS[0])
    warnings.simplefilter("ignore", tsm.FitWarning)  # So few iterations do not converge.
    fixed = seconds(lambda: tsm.fit(cohort, "bkmr", device="cpu", thin=1, warmup=20, max_sweeps=0, **setting))
    show("`bkmr`, 1,000 iterations", fixed, "bkmr, 1,000 iterations", theirs)
    show("`bkmr`, converged", over_seeds(cohort, "bkmr", 3, **setting), "bkmr, 1,000 iterations", theirs)


CASES = {"anova_gp": anova_gp, "bkmr": bkmr}

if __name__ == "__main__":
    asked = arguments(__doc__, list(CASES))
    for case in asked.only:
        CASES[case](asked.data, asked.rscript)
