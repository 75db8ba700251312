"""The piecewise-exponential likelihood, with a free baseline rate for each bin and stratum."""

import torch
from torch import Tensor

from ..data.bins import exit_bin, time_in_bins
from ..data.sample import Sample
from .cox import TINY
from .risk_sets import sum_by, sum_by_stratum, take

LEAST_SHARE = 1e-6


class PiecewiseLikelihood:
    """sum_i w_i eta_i - sum_c D_c log(R_c), over events i and cells c: pairs of a bin and a stratum.

    D_c is the cell's weighted events and R_c its weighted time at risk times exp(eta). This is the Poisson
    likelihood with the baseline rates at their maximum D / R or, equally, integrated over flat priors on
    their logs. Log relative hazards `eta` are [draws, bins, rows] and weights [draws, rows].
    """

    def __init__(self, sample: Sample, edges: Tensor) -> None:
        self.sample, self.bins = sample, len(edges) - 1
        self.events = sample.event.nonzero()[:, 0]
        self.event_bins = exit_bin(edges, sample)[self.events]
        self.time = time_in_bins(edges, sample.entry, sample.exit).T.contiguous()
        own = self.time[self.event_bins, self.events]
        self.time[self.event_bins, self.events] = own.maximum(LEAST_SHARE * edges.diff()[self.event_bins])

    def cell_events(self, weights: Tensor) -> Tensor:
        """[draws, bins, strata]."""
        strata = self.sample.strata
        cell = self.event_bins * strata + self.sample.stratum[self.events]
        return sum_by(take(weights, self.events), cell, self.bins * strata).view(-1, self.bins, strata)

    def risks(self, eta: Tensor, at_risk: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's part of R in each bin, and R itself, from weighted times `at_risk` [..., bins, rows]."""
        risk = eta.clamp(-60, 60).exp_()
        risk = risk * at_risk if eta.requires_grad else risk.mul_(at_risk)
        return risk, sum_by_stratum(risk, self.sample).double().clamp(min=TINY)

    def value(self, eta: Tensor, widening: Tensor) -> Tensor:
        """The log likelihood of one `eta` [bins, rows], with `widening` added to it inside R."""
        weight = self.sample.weight
        totals = self.risks(eta + widening, self.time * weight)[1]
        own = eta[self.event_bins, self.events] @ weight[self.events]
        return own - torch.xlogy(self.cell_events(weight[None]), totals).sum()
