"""Hazards that are constant within each time bin."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..data.bins import bin_of, bins_reached, time_in_bins
from ..data.encoding import Profiles
from ..likelihoods.probit import probit_hazard
from ..parts import EVERY_DRAW
from ..runtime import exp_
from .hazards import Hazards
from .scores import Score

BIN_HAZARDS: dict[str, Callable[[Tensor], Tensor]] = {"logit": softplus, "probit": probit_hazard}


def time_basis(positions: Tensor, channels: int) -> Tensor:
    """[channels, bins]: Legendre polynomials of unit variance in the bins' positions. The first is constant."""
    degree = torch.arange(channels, device=positions.device, dtype=positions.dtype)[:, None]
    return torch.special.legendre_polynomial_p(positions, degree) * (2 * degree + 1).sqrt()


class BinnedHazards(Hazards):
    """A bin's predictor is baseline[draw, stratum, bin] + sum_c score_c(x) basis[c, bin].

    With `link="logit"` or `"probit"` it gives the chance p of an event in the bin, whose hazard is then
    -log(1 - p) / width. With `link="log"` it is the log hazard.
    """

    edges: Tensor
    baseline: Tensor
    score: Score
    basis: Tensor
    link: str

    def __init__(self, edges: Tensor, baseline: Tensor, score: Score, basis: Tensor, link: str) -> None:
        super().__init__(edges=edges, baseline=baseline, score=score, basis=basis, link=link)

    def _predictor(self, profiles: Profiles, bins: Tensor | slice, draws: slice) -> Tensor:
        """[draws, profiles, bins]."""
        strata, which = profiles.strata
        baseline = self.baseline[draws][:, strata][:, :, bins][:, which]
        score = self.score.crossed(profiles.x, profiles.settings, draws)
        return (score.double().mT @ self.basis[:, bins]).add_(baseline)

    def log_hazard(self, profiles: Profiles, times: Tensor, draws: slice = EVERY_DRAW) -> Tensor:
        bins = bin_of(self.edges, times)
        predictor = self._predictor(profiles, bins, draws)
        if self.link != "log":
            predictor = BIN_HAZARDS[self.link](predictor.clamp_(min=-700)).log_() - self.edges.diff()[bins].log()
        return predictor[..., None]

    def cumulative_hazard(self, profiles: Profiles, times: Tensor, draws: slice = EVERY_DRAW) -> Tensor:
        reached = bins_reached(self.edges, times)
        spent = time_in_bins(self.edges, torch.zeros_like(times), times)
        predictor = self._predictor(profiles, reached, draws)
        if self.link != "log":
            return (BIN_HAZARDS[self.link](predictor) @ (spent / self.edges.diff())[:, reached].T)[..., None]
        return (exp_(predictor.clamp_(max=600)) @ spent[:, reached].T)[..., None]

    @property
    def knots(self) -> Tensor:
        return self.edges

    @property
    def width(self) -> int:
        return self.score.width + len(self.edges)

    @property
    def separable(self) -> bool:
        return self.link == "log" and self.score.separable

    @property
    def ratio_steps(self) -> Tensor | None:
        return self.edges if self.separable else None
