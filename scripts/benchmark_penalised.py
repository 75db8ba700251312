"""Time cox_spline, coxnet and mars against mgcv, glmnet and caret with earth.

The data folder holds mixture_1000.csv and nhanes_blood_metals.csv. Wide cohorts are simulated.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from timing import arguments, r_seconds, seconds, show

import numpy as np
import pandas as pd

import torchsurv_mix as tsm

METALS = ["lead", "cadmium", "mercury"]
ADJUSTED = ["age", "sex", "race", "education", "income_ratio", "smoking", "bmi"]

MGCV_MIXTURE = """
library(mgcv); d <- read.csv(args[1])
terms <- reformulate(c(sprintf("ti(A%d, k = 5)", 1:10), "ti(A1, A4, k = 5)"), "time")
seconds(function() gam(terms, family = cox.ph, weights = event, data = d, method = "REML"))
"""
MGCV_NHANES = """
library(mgcv); d <- subset(read.csv(args[1], na.strings = ""), months > 0)
terms <- reformulate(c(sprintf("s(log(%s), bs = 'cr', k = 5)", args[2:4]), args[-(1:4)]), "months")
seconds(function() gam(terms, family = cox.ph, weights = died, data = d, method = "REML"))
"""
GLMNET = """
library(glmnet); d <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), as.integer(args[2]))
x <- d[, -(1:2)]; y <- survival::Surv(d[, 1], d[, 2]); folds <- rep_len(1:10, nrow(x))
grid <- function() for (alpha in seq(0, 1, 0.2)) cv.glmnet(x, y, family = "cox", alpha = alpha, foldid = folds)
seconds(grid, as.integer(args[3]))
"""
CARET = """
library(survival); library(caret); library(earth); d <- read.csv(args[1])
long <- survSplit(Surv(time, event) ~ ., d, cut = quantile(d$time, 1:4 / 5), episode = "bin")
long <- data.frame(event = factor(long$event, 0:1, c("none", "event")), long[c("bin", paste0("A", 1:10))])
grid <- expand.grid(degree = 1:2, nprune = floor(seq(2, 30, length.out = 10)))
control <- trainControl(method = "cv", number = 5, summaryFunction = twoClassSummary, classProbs = TRUE)
seconds(function() train(event ~ ., long, method = "earth", glm = list(family = binomial), metric = "ROC",
                         trControl = control, tuneGrid = grid), 1)
"""


def wide_frame(subjects: int, exposures: int) -> pd.DataFrame:
    """Independent exposures, five of which have a log hazard ratio of 0.5."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((subjects, exposures))
    onset, lost = rng.exponential(np.exp(-0.5 * x[:, :5].sum(1))), rng.exponential(2.5, subjects)
    outcome = pd.DataFrame({"time": np.minimum(onset, lost), "event": (onset <= lost).astype(int)})
    return outcome.join(pd.DataFrame(x).add_prefix("x"))


def cohort_of(frame: pd.DataFrame) -> tsm.Cohort:
    return tsm.Cohort.from_frame(frame, "time", "event", list(frame.columns[2:]))


def ours(cohort: tsm.Cohort, model: str, repeats: int = 3, **options: object) -> float:
    return seconds(lambda: tsm.fit(cohort, model, device="cpu", **options), repeats)


def coxnet(name: str, frame: pd.DataFrame, repeats: int, rscript: str) -> None:
    with TemporaryDirectory() as folder:
        frame.to_numpy(np.float64).T.tofile(path := Path(folder) / "columns")
        (theirs,) = r_seconds(GLMNET, path, len(frame), repeats, rscript=rscript)
    show(f"coxnet, {name}", ours(cohort_of(frame), "coxnet", repeats, draws=0), "cv.glmnet", theirs)
    if frame.shape[1] > len(frame):
        # glmnet follows a wide path far past its best lambda. This line does the same work.
        with patch("torchsurv_mix.solvers.elastic_net_path.OVERFITTED", np.inf):
            cohort = cohort_of(frame)
            whole = seconds(lambda: tsm.fit(cohort, "coxnet", draws=0, device="cpu"), 1, warm=False)
        show(f"coxnet, {name}, every path to its end", whole, "cv.glmnet", theirs)


def main() -> None:
    asked = arguments(__doc__, ["spline", "nhanes", "tall", "wide", "widest", "mars"])
    path = asked.data / "mixture_1000.csv"
    mixture = pd.read_csv(path)
    if "spline" in asked.only:
        (theirs,) = r_seconds(MGCV_MIXTURE, path, rscript=asked.rscript)
        show("cox_spline, mixture", ours(cohort_of(mixture), "cox_spline", pairs=[["A1", "A4"]]), "mgcv", theirs)
    if "nhanes" in asked.only:
        nhanes = asked.data / "nhanes_blood_metals.csv"
        frame = pd.read_csv(nhanes).query("months > 0")
        cohort = tsm.Cohort.from_frame(frame, "months", "died", METALS, covariates=ADJUSTED, log=METALS)
        (theirs,) = r_seconds(MGCV_NHANES, nhanes, *METALS, *ADJUSTED, rscript=asked.rscript)
        show("cox_spline, NHANES", ours(cohort, "cox_spline"), "mgcv", theirs)
    if "tall" in asked.only:
        coxnet("1,000 x 10", mixture, 3, asked.rscript)
    if "wide" in asked.only:
        coxnet("100 x 1,000", wide_frame(100, 1000), 1, asked.rscript)
    if "widest" in asked.only:
        coxnet("500 x 20,000", wide_frame(500, 20_000), 1, asked.rscript)
    if "mars" in asked.only:
        (theirs,) = r_seconds(CARET, path, rscript=asked.rscript)
        show("mars, tuned", ours(cohort_of(mixture), "mars", draws=0), "caret, earth", theirs)
        show("mars, tuned, with 150 replicates", ours(cohort_of(mixture), "mars"), "caret, earth", theirs)


if __name__ == "__main__":
    main()
