"""`distributed_lag` against pammtools with mgcv: agreement, accuracy, speed and memory."""

import resource
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import arguments, r_seconds, seconds, show

import numpy as np
import pandas as pd

import torchsurv_mix as tsm

MAX_LAG, FIRST_SEED = 12, 1000
DOSES = [-2.0, -1.0, 1.0, 2.0]
TIMES = {"wce": [20], "dlnm": [20], "general": [8, 20, 32]}
PAIRED = {"wce": 30, "dlnm": 30, "general": 10}

# `analyse` goes from the two tables to partial effects with standard errors. pammtools' matrices have a column for
# every exposure time; `narrow` keeps those in the window, which changes no fit, where time is not measured.
PEER = """
suppressMessages({library(pammtools); library(mgcv)})
folder <- args[1]; form <- args[2]
events <- read.csv(file.path(folder, "frame.csv")); daily <- read.csv(file.path(folder, "history.csv"))
grid <- read.csv(file.path(folder, "grid.csv"))
analyse <- function(fitter, narrow = FALSE) {
  ped <- as_ped(list(events, daily), Surv(time, event) ~ confounder + cumulative(latency(day), x1, tz_var = "day",
    ll_fun = function(t, tz) t >= tz & t <= tz + 12), cut = 0:40, id = "id")
  ped <- as.list(ped); ped$day_latency <- ped$day_latency * ped$LL
  if (narrow) {
    kept <- t(ped$LL) > 0
    for (name in c("day_latency", "x1", "LL")) ped[[name]] <- matrix(t(ped[[name]])[kept], ncol = 13, byrow = TRUE)
  }
  ped$dose <- ped$x1 * ped$LL; ped$clock <- ped$tend + 0 * ped$LL
  term <- switch(form, wce = "s(day_latency, by = dose)", dlnm = "te(day_latency, x1, by = LL)",
    general = "te(clock, day_latency, x1, by = LL)")
  model <- fitter(as.formula(paste("ped_status ~ s(tend) + confounder + offset(offset) +", term)), ped)
  at <- function(dose) predict(model, data.frame(tend = grid$time, clock = grid$time, confounder = 0, offset = 0,
    day_latency = grid$lag, x1 = dose, dose = dose, LL = 1), type = "lpmatrix", discrete = FALSE)
  change <- at(grid$value) - at(0)
  data.frame(estimate = drop(change %*% coef(model)), se = sqrt(rowSums((change %*% vcov(model)) * change)))
}
by_gam <- function(formula, ped) gam(formula, poisson(), ped, method = "REML")
# With matrix columns, discretising makes bam faster for wce and five times slower for dlnm.
by_bam <- function(formula, ped) bam(formula, poisson(), ped, method = "fREML", discrete = form == "wce")
"""


def analysed(simulation, form, times, **options):
    fit = tsm.fit(simulation.cohort, "distributed_lag", form=form, max_lag=MAX_LAG, device="cpu", **options)
    return pd.concat([fit.partial_effect(values=DOSES, reference=0, time=time) for time in times], ignore_index=True)


def write(folder, simulation, grid):
    for name, table in (("frame", simulation.frame), ("history", simulation.history), ("grid", grid)):
        table.to_csv(Path(folder, f"{name}.csv"), index=False)


def scores(simulation, table):
    """The mean squared error and the coverage of a table of partial effects."""
    lines = table[["exposure", "lag", "value", "time"]].itertuples(index=False)
    truth = np.array([simulation.partial_effect(name, lag, value, 0, time) for name, lag, value, time in lines])
    return np.mean((table.estimate - truth) ** 2), np.mean((table.lower <= truth) & (truth <= table.upper))


def summary(results):
    error, coverage = np.mean(results, 0)
    return f"{error**0.5:.4f} | {coverage:.3f}"


def accuracy(args):
    print("| Form | Cohorts | Error | Coverage | pammtools' error | Its coverage | Coverage in 100 |")
    for form, times in TIMES.items():
        ours, theirs = [], []
        for replicate in range(100):
            simulation = tsm.simulate(form, FIRST_SEED + replicate)
            table = analysed(simulation, form, times)
            ours.append(scores(simulation, table))
            if replicate < PAIRED[form]:
                with TemporaryDirectory() as folder:
                    write(folder, simulation, table)
                    code = 'write.csv(analyse(by_gam, narrow = TRUE), file.path(folder, "peer.csv"))'
                    r_seconds(PEER + code, folder, form, rscript=args.rscript)
                    estimate, se = pd.read_csv(Path(folder, "peer.csv"))[["estimate", "se"]].to_numpy().T
                limits = {"estimate": estimate, "lower": estimate - 1.96 * se, "upper": estimate + 1.96 * se}
                theirs.append(scores(simulation, table.assign(**limits)))
        paired = f"{len(theirs)} | {summary(ours[: len(theirs)])} | {summary(theirs)}"
        print(f"| {form} | {paired} | {np.mean(ours, 0)[1]:.3f} |", flush=True)


def mixture(args, seeds=range(FIRST_SEED, FIRST_SEED + 10), forms=("wce", "dlnm", "general", "neural"), **options):
    print("| Form | Log hazard's error | Its coverage | Partial effects' error | Their coverage |")
    for form in forms:
        hazards, effects = [], []
        for seed in seeds:
            simulation, new = (tsm.simulate("lagged_mixture", seed + shift) for shift in (0, 10**6))
            fit = tsm.fit(simulation.cohort, "distributed_lag", form=form, max_lag=MAX_LAG, device="cpu", **options)
            rows, days = new.frame[:300], np.array([5, 15, 25, 35])
            table = np.log(fit.predict_hazard(rows, days, history=new.history)[["estimate", "lower", "upper"]])
            truth = np.log(new.hazards(rows, new.history)[:, days - 1]).ravel()
            covered = (table.lower <= truth) & (truth <= table.upper)
            hazards.append((np.mean((table.estimate - truth) ** 2), covered.mean()))
            effects.append(scores(simulation, fit.partial_effect(values=DOSES, reference=0, time=20)))
        print(f"| {form} | {summary(hazards)} | {summary(effects)} |", flush=True)


def speed(args):
    for subjects in (1000, 10_000):
        for form in ("wce", "dlnm"):
            simulation = tsm.simulate(form, FIRST_SEED, subjects=subjects)
            ours = seconds(lambda simulation=simulation, form=form: analysed(simulation, form, [20]))
            with TemporaryDirectory() as folder:
                write(folder, simulation, analysed(simulation, form, [20]))
                code = "for (fitter in c(by_gam, by_bam)) seconds(function() analyse(fitter), 1)"
                times = r_seconds(PEER + code, folder, form, rscript=args.rscript)
            for peer, theirs in zip(("gam", "bam"), times, strict=True):
                show(f"{form}, {subjects:,} subjects", ours, peer, theirs)


def memory(args, forms=("wce", "dlnm", "general", "neural")):
    """The process's peak, the user's tables included. Nearly everyone is followed through all 100 periods."""
    sizes = {"subjects": 100_000, "periods": 100, "max_lag": 39, "exposures": 5, "risk": 0.1, "censoring": 0.0}
    simulation = tsm.simulate("lagged_mixture", FIRST_SEED, **sizes)
    for form in forms:

        def work(form=form):
            short = {"epochs": 5} if form == "neural" else {}  # More would take longer, in the same memory.
            tsm.fit(simulation.cohort, "distributed_lag", form=form, max_lag=39, device="cpu", **short).lag_response()

        taken, peak = seconds(work, 1, warm=False), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {form} | {taken:.0f} s | {peak:.2f} GB so far |", flush=True)


def sofa(args):
    roles = {
        "time": "time",
        "event": "outcome",
        "exposures": ["SOFA"],
        "covariates": ["type", "gender", "SAPSadmission"],
    }
    measured = {"id": "ID", "history": args.data / "sofa_history.csv", "history_time": "day"}
    cohort = tsm.read_cohort(args.data / "sofa_events.csv", **roles, **measured)
    for ties in ("spread", "recorded"):
        fit = tsm.fit(cohort, "distributed_lag", max_lag=5, bins=range(50), ties=ties)
        print(fit.summary(), fit.coefficients(), fit.partial_effect(values=[2, 6, 14], reference=10), sep="\n")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (memory, sofa, accuracy, mixture, speed)}
    warnings.simplefilter("ignore", tsm.FitWarning)
    chosen = arguments(__doc__, list(cases))
    for name in chosen.only:
        cases[name](chosen)
