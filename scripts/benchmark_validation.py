"""The metrics against scikit-survival's, and their intervals' coverage, on simulated cohorts."""

import argparse
from dataclasses import replace

import timing

import numpy as np
import pandas as pd
import torch

import torchsurv_mix as tsm
from torchsurv_mix.evaluation.metrics import INTEGRAL_STEPS
from torchsurv_mix.evaluation.scored_rows import outcomes
from torchsurv_mix.evaluation.scoring import Scoring

CPU = torch.device("cpu")
HORIZON = 6.0
TIMES = np.linspace(0, HORIZON, INTEGRAL_STEPS + 1)[1:]


def fitted() -> tsm.Fit:
    return tsm.fit(tsm.simulate("linear").cohort, "cox", draws=0, device="cpu")


def speed(rows: int = 100_000) -> None:
    """Ours starts from the cohort, so it also predicts, and gives standard errors. The peer is handed predictions."""
    from sksurv import metrics

    fit, simulation = fitted(), tsm.simulate("linear", subjects=rows)
    frame, cohort = simulation.frame, simulation.cohort
    outcome = np.rec.fromarrays([frame.event == 1, frame.time])
    survival = fit.predict_survival(frame, TIMES).estimate.to_numpy().reshape(rows, -1)
    risk = 1 - survival
    peers = {
        "brier": lambda: metrics.brier_score(outcome, outcome, survival, TIMES)[1][-1],
        "integrated_brier": lambda: metrics.integrated_brier_score(outcome, outcome, survival, TIMES),
        "auc": lambda: metrics.cumulative_dynamic_auc(outcome, outcome, risk, TIMES)[0][-1],
        "harrell_c": lambda: metrics.concordance_index_censored(outcome.f0, outcome.f1, risk[:, -1])[0],
        "uno_c": lambda: metrics.concordance_index_ipcw(outcome, outcome, risk[:, -1], HORIZON)[0],
    }
    by_time = torch.tensor(risk[outcomes(cohort, CPU).source].T.copy())

    def brier_of_predictions() -> list[dict[str, float]]:
        sample = outcomes(cohort, CPU)
        scoring = Scoring.of(sample, cohort.causes, 0, "brier", TIMES, None, 0.95, 0)
        return [scoring.brier(risks, time).line(sample, 0.95) for risks, time in zip(by_time, TIMES, strict=True)]

    timing.show(
        "brier, handed predictions",
        timing.seconds(brier_of_predictions, 7),
        "scikit-survival",
        timing.seconds(peers["brier"], 7),
    )
    for metric, peer in peers.items():
        ours = timing.seconds(lambda metric=metric: fit.evaluate(cohort, TIMES, metrics=metric), 7)
        quadratic = metric.endswith("_c")
        timing.show(metric, ours, "scikit-survival", timing.seconds(peer, 1 if quadratic else 7, not quadratic))


def growth(rows: int = 100_000) -> None:
    fit = fitted()
    for count in (rows, 10 * rows):
        cohort = tsm.simulate("linear", subjects=count).cohort
        print(f"| {count:,} rows | {timing.seconds(lambda cohort=cohort: fit.evaluate(cohort), 1):.3g} s |", flush=True)


def coverage(replicates: int = 400, subjects: int = 1000) -> None:
    """Each replicate scores one fit on new subjects. The truth is its score on all of them together."""
    fit, asked = fitted(), {"times": HORIZON, "start": 1.0}
    simulation = tsm.simulate("linear", subjects=replicates * subjects)
    frame, rng = simulation.frame, np.random.default_rng(0)
    frame = frame.assign(entry=rng.uniform(-2, 4, len(frame)).clip(min=0), weight=rng.lognormal(0, 0.7, len(frame)))
    frame["replicate"] = frame.index % replicates
    for roles in ({}, {"entry": "entry", "weights": "weight"}):
        seen = frame[frame.entry < frame.time] if roles else frame

        def scores(rows: pd.DataFrame, roles: dict = roles) -> pd.DataFrame:
            cohort = tsm.Cohort.from_frame(rows, "time", "event", simulation.exposures, **roles)
            return fit.evaluate(cohort, metrics=["harrell_c", "uno_c", "auc", "brier", "integrated_brier"], **asked)

        truth, tables = scores(seen), [scores(rows) for _, rows in seen.groupby("replicate")]
        covered = np.mean([(table.lower <= truth.estimate) & (truth.estimate <= table.upper) for table in tables], 0)
        print(list(roles), dict(zip(truth.metric, covered.round(3).tolist(), strict=True)), flush=True)


def refits(replicates: int = 300, subjects: int = 1000) -> None:
    """Cross-validation's intervals against the full fit's score on new subjects, and the size of the drift test."""
    simulation, asked = (
        tsm.simulate("linear", subjects=(replicates + 50) * subjects),
        {"times": HORIZON, "metrics": ["harrell_c", "brier"]},
    )
    frame = simulation.frame.assign(weight=np.random.default_rng(0).lognormal(0, 0.7, len(simulation.frame)))
    fresh, covered, rejected = replace(simulation, frame=frame[-50 * subjects :]).cohort, [], []
    for first in range(0, replicates * subjects, subjects):
        rows = frame[first : first + subjects]
        cohorts = [
            tsm.Cohort.from_frame(rows, "time", "event", simulation.exposures, weights=name)
            for name in (None, "weight")
        ]
        fits = [tsm.fit(cohort, "cox", draws=0, device="cpu") for cohort in cohorts]
        truth, table = fits[0].evaluate(fresh, **asked).estimate, tsm.cross_validate(cohorts[0], "cox", **asked)
        covered.append((table.lower <= truth) & (truth <= table.upper))
        rejected.append([fit.proportional_hazards_test().p.iloc[[0, -1]] < 0.05 for fit in fits])
    print("covered:", asked["metrics"], np.mean(covered, 0).round(3))
    print("rejected, [plain, weighted] by [one term, global]:", np.mean(rejected, 0).round(3).tolist())


if __name__ == "__main__":
    cases = {"speed": speed, "growth": growth, "coverage": coverage, "refits": refits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(cases), default=list(cases))
    for case in parser.parse_args().only:
        cases[case]()
