"""Spike-and-slab chains on a quadratic expansion of a likelihood, corrected to the exact likelihood."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy.linalg import cho_solve, solve_triangular
from scipy.sparse import csr_array
from torch import Tensor

from .spike_slab import State, first_state, prepare, run_chains
from .spike_slab_prior import SCALES, Prior

# A sweep makes more Gibbs passes where the exact likelihood costs more: one for this many cells to each column.
LEAST_PASSES, MOST_PASSES, CELLS_TO_COLUMN = 6, 48, 100
# The shares of the warm-up after which the expansion is renewed.
RENEWAL_SHARES = (0.12, 0.18, 0.55)
# A loss of log likelihood that marks an overshoot. Shrinkage alone costs less, and must not be undone.
OVERSHOOT = 10.0


class Expandable(Protocol):
    @property
    def cells(self) -> int:
        """The array elements in one evaluation."""

    def log_likelihood(self, parameters: Tensor) -> Tensor:
        """[draws, parameters] to [draws]."""

    def expansion(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and the information, each averaged over the draws `parameters`."""


@dataclass(frozen=True)
class Draw:
    """One draw from each chain. `coefficients` is [chains, parameters]; the rest are as in `State`."""

    coefficients: np.ndarray
    scale: np.ndarray


def _rotation(information: np.ndarray, starts: np.ndarray) -> csr_array:
    """The block-diagonal matrix of eigenvectors that makes `information` diagonal within each term."""
    sizes, entries = np.diff(starts), []
    for size in np.unique(sizes):
        members = starts[:-1][sizes == size, None] + np.arange(size)
        rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None])
        vectors = np.linalg.eigh(information[rows, columns])[1]
        # Signs are fixed so that a change of units or device does not change the random path.
        vectors *= np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(1, keepdims=True), 1))
        entries.append((vectors.ravel(), rows.ravel(), columns.ravel()))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, columns)), information.shape)


class SparseChains:
    """The first `len(fixed_precision)` parameters are always in, and are integrated out of the Gibbs passes.

    A sweep runs a few passes on the expansion, and accepts where they end by how the exact likelihood
    differs from it. So the chains' target is the exact posterior, however few the events. The likelihood
    is raised to the power `temper`.
    """

    def __init__(
        self,
        likelihood: Expandable,
        prior: Prior,
        fixed_precision: np.ndarray,
        start: Tensor,
        chains: int,
        seed: int,
        temper: float = 1.0,
    ) -> None:
        self.likelihood, self.prior, self.fixed_precision, self.temper = likelihood, prior, fixed_precision, temper
        self.device, self.fixed = start.device, len(fixed_precision)
        self.seed, self.rng = seed, np.random.default_rng([seed, 4])
        self.state = first_state(prior, chains, self.rng)
        self.current = np.zeros((chains, start.shape[1]))
        self.accepted = self.proposed = 0
        self.passes = min(max(likelihood.cells // (CELLS_TO_COLUMN * start.shape[1]), LEAST_PASSES), MOST_PASSES)
        self._expand(start)

    def _expand(self, points: Tensor) -> None:
        self.centre = points.mean(0, keepdim=True)
        gradient, information = self.likelihood.expansion(points)
        self.pull = (self.temper * (gradient + information @ self.centre[0])).cpu().numpy()
        self.information = (self.temper * information).cpu().numpy()
        fixed, full, starts = self.fixed, self.information, self.prior.starts
        self.fixed_root = np.linalg.cholesky(full[:fixed, :fixed] + np.diag(self.fixed_precision))
        solved = cho_solve((self.fixed_root, True), np.column_stack([self.pull[:fixed], full[:fixed, fixed:]]))
        self.fixed_mean, self.shear = solved[:, 0], solved[:, 1:]
        self.fixed_spread = solve_triangular(self.fixed_root, np.eye(fixed), lower=True)
        left = full[fixed:, fixed:] - full[fixed:, :fixed] @ self.shear
        self.rotation = _rotation(left, starts)
        self.quadratic = prepare(self.rotation.T @ (self.rotation.T @ left).T, starts)
        self.rotated_pull = self.rotation.T @ (self.pull[fixed:] - full[fixed:, :fixed] @ self.fixed_mean)
        self.state.coefficients[:] = (self.rotation.T @ self.current[:, fixed:].T).T
        self.state.residual[:] = self.rotated_pull - self.state.coefficients @ self.quadratic.information
        self.excess = np.full(len(self.current), -np.inf)

    def _propose(self) -> tuple[np.ndarray, np.ndarray]:
        """Move the Gibbs state. Returns all the parameters, and the expansion's value there up to a constant."""
        state = self.state
        run_chains(self.passes, self.quadratic, self.prior, state, self.rng)
        selected = (self.rotation @ state.coefficients.T).T
        noise = self.rng.standard_normal((len(selected), self.fixed))
        fixed = self.fixed_mean - selected @ self.shear.T + noise @ self.fixed_spread
        value = (state.coefficients * (self.rotated_pull + state.residual)).sum(1) - np.square(noise).sum(1)
        return np.hstack([fixed, selected]), (value + np.square(fixed) @ self.fixed_precision) / 2

    def _exact(self, parameters: np.ndarray) -> np.ndarray:
        return (
            self.temper * self.likelihood.log_likelihood(torch.as_tensor(parameters, device=self.device)).cpu().numpy()
        )

    def advance(self, sweeps: int) -> Draw:
        for _ in range(sweeps):
            before = State(*(array.copy() for array in self.state))
            parameters, approximate = self._propose()
            excess = self._exact(parameters) - approximate
            accept = np.log(self.rng.random(len(excess))) + self.excess < excess
            for now, earlier in zip(self.state, before, strict=True):
                now[~accept] = earlier[~accept]
            self.current[accept], self.excess[accept] = parameters[accept], excess[accept]
            self.accepted, self.proposed = self.accepted + int(accept.sum()), self.proposed + len(accept)
        return Draw(self.current.copy(), self.state.scale.copy())

    def warm_up(self, sweeps: int) -> None:
        """Renew the expansion over the posterior found so far, then settle in under the exact likelihood."""
        stages = [int(share * sweeps) for share in RENEWAL_SHARES if share * sweeps >= 1]
        for stage in stages:
            visited = np.concatenate([self._propose()[0] for _ in range(stage)][stage // 4 :])
            self.current = visited[-len(self.current) :].copy()
            points = torch.as_tensor(visited[np.linspace(0, len(visited) - 1, stage).astype(int)], device=self.device)
            # Like a Newton step, the move can overshoot; it is then shortened.
            lengths = 0.5 ** torch.arange(4, device=self.device)[:, None]
            values = self.temper * self.likelihood.log_likelihood(
                self.centre + lengths * (points.mean(0) - self.centre)
            )
            best = lengths[(values >= values.max() - OVERSHOOT).int().argmax()]
            self._expand(self.centre + best * (points - self.centre))
        self.advance(sweeps - sum(stages))
        self.accepted = self.proposed = 0

    def redrawn(self, scales: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Coefficients given each draw's `scales`, with `noise` [draws, parameters] as the gradient's error."""
        sizes, draws = np.diff(self.prior.starts), np.zeros_like(noise)
        rng = np.random.default_rng([self.seed, 6])
        for draw, scale in enumerate(scales.repeat(sizes, 1)):
            columns = np.concatenate([np.arange(self.fixed), self.fixed + np.flatnonzero(scale)])
            precision = np.concatenate([self.fixed_precision, SCALES[scale[scale > 0] - 1] ** -2])
            pull = (
                self.pull[columns]
                + self.temper * noise[draw, columns]
                + np.sqrt(precision) * rng.standard_normal(len(columns))
            )
            draws[draw, columns] = np.linalg.solve(
                self.information[np.ix_(columns, columns)] + np.diag(precision), pull
            )
        return draws
