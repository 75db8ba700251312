"""Gaussian posteriors for piecewise-exponential hazards that are linear in fixed features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.draws import WeightMatrix, gamma, normal
from ..likelihoods.cox import TINY
from ..likelihoods.piecewise import PiecewiseLikelihood
from ..likelihoods.risk_sets import by_row
from ..runtime import chunk_size, chunks, progress
from .newton import invert, maximise


class LinearPiecewise:
    """eta[bin, row] = sum_c basis[c, bin] (features[c] @ coefficients[c])[row], for the full data alone.

    `features` has a [rows, columns] matrix for each channel, and parameters are their coefficients in turn.
    They have independent normal priors of the given `precision`. Once `widen` has been called, the
    objective is the expected log likelihood under a normal posterior: the variational bound.
    """

    def __init__(
        self, likelihood: PiecewiseLikelihood, features: Sequence[Tensor], basis: Tensor, precision: Tensor
    ) -> None:
        self.likelihood, self.features, self.basis, self.precision = likelihood, features, basis, precision
        self.sample = likelihood.sample
        self.widths = [matrix.shape[1] for matrix in features]
        self.weights = self.sample.weight[None]
        self.cell_events = likelihood.cell_events(self.weights)
        self.half_variance: Tensor | float = 0.0

    def eta(self, parameters: Tensor) -> Tensor:
        blocks = parameters.split(self.widths, -1)
        return self.basis.T @ torch.stack([block @ x.T for block, x in zip(blocks, self.features, strict=True)], 1)

    def _evaluate(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The log likelihood, and the weighted expected events [bins, rows]."""
        likelihood, eta = self.likelihood, self.eta(parameters)
        risk, totals = likelihood.risks(eta + self.half_variance, self.weights)
        value = likelihood.value(eta[:, likelihood.event_bins, likelihood.events], totals, self.weights)
        return value, risk.mul_(by_row(self.cell_events / totals, self.sample.stratum))[0]

    def _residuals(self, expected: Tensor) -> Tensor:
        events = self.likelihood.events
        residuals = -expected
        residuals[self.likelihood.event_bins, events] += self.sample.weight[events]
        return residuals

    def __call__(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        value, expected = self._evaluate(parameters)
        slopes = self.basis @ self._residuals(expected)
        gradient = torch.cat([slope @ x for slope, x in zip(slopes, self.features, strict=True)])
        pull = self.precision * parameters
        return value - 0.5 * (pull * parameters).sum(-1), gradient - pull

    def _strata(self) -> list[tuple[int, slice]]:
        strata, counts = self.sample.stratum.unique_consecutive(return_counts=True)
        ends = counts.cumsum(0).tolist()
        return [
            (stratum, slice(end - count, end))
            for stratum, count, end in zip(strata.tolist(), counts.tolist(), ends, strict=True)
        ]

    def _cell_means(self, expected: Tensor, stratum: int, rows: slice) -> Tensor:
        """[bins, parameters]: the mean derivative of eta among a stratum's rows at risk."""
        sums = [expected[:, rows] @ x[rows] * line[:, None] for x, line in zip(self.features, self.basis, strict=True)]
        return torch.cat(sums, 1) / self.cell_events[0, :, stratum, None].clamp(min=TINY)

    def information(self, parameters: Tensor) -> Tensor:
        expected = self._evaluate(parameters)[1]
        information = torch.diag(self.precision)
        blocks = [band.split(self.widths, 1) for band in information.split(self.widths)]
        for c, left in enumerate(self.features):
            for e, right in enumerate(self.features[: c + 1]):
                block = left.T @ (right * ((self.basis[c] * self.basis[e]) @ expected)[:, None])
                blocks[c][e].add_(block)
                if e < c:
                    blocks[e][c].add_(block.T)
        for stratum, rows in self._strata():
            means = self._cell_means(expected, stratum, rows)
            information.addmm_(means.T, means * self.cell_events[0, :, stratum, None], alpha=-1)
        return information[None]

    def score_residuals(self, parameters: Tensor) -> Tensor:
        """[rows, parameters]: each row's weighted share of the likelihood's gradient."""
        expected = self._evaluate(parameters)[1]
        residuals = self._residuals(expected)
        shares = torch.cat(
            [slope[:, None] * x for slope, x in zip(self.basis @ residuals, self.features, strict=True)], 1
        )
        for stratum, rows in self._strata():
            shares[rows] -= residuals[:, rows].T @ self._cell_means(expected, stratum, rows)
        return shares

    def widen(self, covariance: Tensor) -> None:
        """Take expectations under a posterior of this covariance. The features should be centred."""
        blocks = [band.split(self.widths, 1) for band in covariance.split(self.widths)]
        self.half_variance = torch.zeros_like(self.likelihood.time)
        for c, left in enumerate(self.features):
            for e, right in enumerate(self.features[: c + 1]):
                between = (left @ blocks[c][e]).mul_(right).sum(1)
                self.half_variance.addr_(self.basis[c] * self.basis[e], between, alpha=1.0 if e < c else 0.5)

    def posterior(self, start: Tensor, rounds: int = 2) -> tuple[Tensor, Tensor, Tensor]:
        """The mean [1, parameters], covariance and convergence of the closest normal to the posterior.

        Each round is a natural-gradient step of unit length on all rows, with the mean solved in full.
        """
        solution = maximise(self, start, tolerance=1e-2)
        covariance = invert(self.information(solution.parameters))
        for _ in range(rounds - 1):
            self.widen(covariance[0])
            solution = maximise(self, solution.parameters, tolerance=1e-3, inverse=covariance)
            covariance = invert(self.information(solution.parameters))
        return solution.parameters, covariance[0], solution.converged

    def gradient_noise(self, mean: Tensor, information: Tensor, weights: WeightMatrix) -> Tensor:
        """[draws, parameters]: the sampling noise of the likelihood's gradient, whose `information` is given.

        Its covariance is the information if rows are a simple sample. Otherwise it comes from the design's
        replicate weights, which makes the posterior's spread the design-based one.
        """
        sample, count = self.sample, len(weights)
        if sample.design.simple:
            values, vectors = torch.linalg.eigh(information)
            root = vectors * values.clamp(min=0).sqrt() @ vectors.T
            return normal(weights.draws.seed, 1, (count, len(values)), sample.device) @ root
        shares = self.score_residuals(mean)
        size = chunk_size(len(sample), sample.device, cpu_scale=64)
        return torch.cat([(weights[draws] / sample.weight - 1) @ shares for draws in chunks(count, size)])

    def baseline_draws(self, parameters: Tensor, weights: WeightMatrix) -> Tensor:
        """[draws, strata, bins]: log baseline rates given each draw's parameters.

        They are gamma draws in a simple sample, and otherwise the rates under the draw's replicate weights.
        """
        sample, likelihood, rates = self.sample, self.likelihood, []
        simple = sample.design.simple
        noisy = gamma(weights.draws.seed, 2, self.cell_events.expand(len(parameters), -1, -1)) if simple else None
        size = chunk_size(likelihood.time.numel(), sample.device, cpu_scale=4)
        for draws in progress(chunks(len(parameters), size), "Drawing baselines"):
            chunk = self.weights if simple else weights[draws]
            events = likelihood.cell_events(chunk) if noisy is None else noisy[draws]
            rates.append(events / likelihood.risks(self.eta(parameters[draws]), chunk)[1])
        return torch.cat(rates).clamp_(min=TINY).log_().mT.contiguous()
