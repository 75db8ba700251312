"""BART's speed, effective samples and agreement beside R's BART, dbarts and stochtree. Needs mixture_1000.csv."""

import warnings
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import timing

import numpy as np
import pandas as pd
import torch

import torchsurv_mix as tsm
from torchsurv_mix.data.draws import Draws
from torchsurv_mix.inference.convergence import chain_diagnostics
from torchsurv_mix.likelihoods.probit import probit_hazard

BINS, SEEDS = 5, 3
# 2 x (500 + 500 x 10) sweeps, as the peers' 1,000 + 1,000 x 10.
AS_IN_R = {"chains": 2, "warmup": 500, "thin": 10, "max_sweeps": 0, "scale": 1.5, "spacing": "even"}
AS_IN_R |= {"baseline": "constant", "partial_bins": "whole"}
READ = """
rows <- as.matrix(read.csv(file.path(args[1], "rows.csv"))); new <- as.matrix(read.csv(file.path(args[1], "new.csv")))
set.seed(as.integer(args[2]))
"""
WRITE = '\nwrite.csv(fit$yhat.test, file.path(args[1], "draws.csv"), row.names = FALSE)'
R_PEERS = {
    "BART": """seconds(function() capture.output(fit <<- BART::gbart(rows[, -1], rows[, 1], new, type = "pbart",
        ntree = 50, nskip = 1000, ndpost = 1000, keepevery = 10)), 1)""",
    "dbarts": """seconds(function() fit <<- dbarts::bart(rows[, -1], rows[, 1], new, ntree = 50, nskip = 1000,
        ndpost = 10000, keepevery = 10, binaryOffset = qnorm(mean(rows[, 1])), keeptrainfits = FALSE,
        verbose = FALSE), 1)""",
}


def profiles(x: pd.DataFrame) -> pd.DataFrame:
    """All exposures at their lower quartile, then each alone, and the same for the upper."""
    moved = np.vstack([np.ones(x.shape[1]), np.eye(x.shape[1])]).astype(bool)
    ends = [np.where(moved, x.quantile(level), x.median()) for level in (0.25, 0.75)]
    return pd.DataFrame(np.vstack(ends), columns=x.columns)


def differences(hazards: torch.Tensor) -> torch.Tensor:
    """[draws, contrasts] of survival, from cumulative hazards [draws, profiles]."""
    low, high = (-hazards).exp().chunk(2, 1)
    return high - low


def effective(values: torch.Tensor) -> np.ndarray:
    return chain_diagnostics(values, Draws("posterior", len(values), 0, chains=2))["ess"]


def stochtree(rows: pd.DataFrame, new: pd.DataFrame, seed: int) -> tuple[float, np.ndarray]:
    from stochtree import BARTModel, OutcomeModel

    general = {"outcome_model": OutcomeModel(outcome="binary", link="probit"), "sample_sigma2_global": False}
    forest = {"num_trees": 50, "sample_sigma2_leaf": False, "sigma2_leaf_init": 1.5**2 / 50}
    model, began = BARTModel(), process_time()
    model.sample(
        rows.iloc[:, 1:].to_numpy(),
        rows["event"].to_numpy(),
        X_test=new.to_numpy(),
        num_gfr=0,
        num_burnin=1000,
        num_mcmc=1000,
        general_params=general | {"keep_every": 10, "random_seed": seed},
        mean_forest_params=forest,
    )
    return process_time() - began, model.y_hat_test.T


def r_peer(name: str, rows: pd.DataFrame, new: pd.DataFrame, seed: int, rscript: str) -> tuple[float, np.ndarray]:
    with TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        new.to_csv(Path(folder, "new.csv"), index=False)
        (seconds,) = timing.r_seconds(READ + R_PEERS[name] + WRITE, folder, seed, rscript=rscript)
        return seconds, pd.read_csv(Path(folder, "draws.csv")).to_numpy()


def main() -> None:
    arguments = timing.arguments(__doc__, [*R_PEERS, "stochtree"])
    warnings.simplefilter("ignore", tsm.FitWarning)
    frame = pd.read_csv(arguments.data / "mixture_1000.csv")
    x, edges = frame.iloc[:, 2:], frame["time"].quantile(np.arange(1, BINS) / BINS).to_numpy()
    cohort, asked = tsm.Cohort.from_frame(frame, "time", "event", list(x)), profiles(x)
    last = edges.searchsorted(frame["time"])
    subject, period = np.nonzero(np.arange(BINS) <= last[:, None])
    rows = x.iloc[subject].assign(bin=period)
    rows.insert(0, "event", frame["event"].to_numpy()[subject] * (period == last[subject]))
    new = asked.loc[asked.index.repeat(BINS - 1)].assign(bin=np.tile(range(BINS - 1), len(asked)))

    def ours(seed: int) -> tuple[float, torch.Tensor]:
        began = process_time()
        analysis = tsm.fit(cohort, "bart", seed=seed, device="cpu", bins=edges, **AS_IN_R).analysis
        seconds = process_time() - began
        at = analysis.encoding.profiles(asked.to_numpy(), np.zeros(len(asked), int), analysis.device)
        return seconds, differences(analysis.hazards.cumulative_hazard(at, torch.tensor(edges[-1:]))[..., 0, 0])

    def theirs(name: str, seed: int) -> tuple[float, torch.Tensor]:
        seconds, f = r_peer(name, rows, new, seed, arguments.rscript) if name in R_PEERS else stochtree(rows, new, seed)
        return seconds, differences(probit_hazard(torch.tensor(f)).view(len(f), len(asked), -1).sum(-1))

    def summary(runs: list[tuple[float, torch.Tensor]]) -> tuple[float, np.ndarray, torch.Tensor]:
        sizes = sum(effective(values) for _, values in runs)
        return float(np.mean([seconds for seconds, _ in runs])), sizes / len(runs), torch.cat([v for _, v in runs])

    ours(0)
    seconds, sizes, values = summary([ours(seed) for seed in range(SEEDS)])
    print(
        f"ours: effective samples a second, median {np.median(sizes) / seconds:.0f}, least {sizes.min() / seconds:.0f}"
    )
    for name in arguments.only:
        if name == "stochtree" and not find_spec(name):
            print("stochtree is not installed")
            continue
        runs = 1 if name == "stochtree" else SEEDS
        peer_seconds, peer_sizes, peer_values = summary([theirs(name, seed) for seed in range(runs)])
        timing.show("11,000 sweeps of 50 trees", seconds, name, peer_seconds)
        rates = peer_sizes / peer_seconds
        print(f"{name}: effective samples a second, median {np.median(rates):.1f}, least {rates.min():.1f}")
        gap = (values.mean(0) - peer_values.mean(0)).abs().numpy()
        noise = np.sqrt(values.var(0).numpy() / (SEEDS * sizes) + peer_values.var(0).numpy() / (runs * peer_sizes))
        print(
            f"{name}: survival differences agree within {gap.max():.3f}, or {(gap / noise).max():.1f} Monte Carlo "
            f"errors; ratio of posterior deviations {(values.std(0) / peer_values.std(0)).mean():.2f}"
        )


if __name__ == "__main__":
    main()
