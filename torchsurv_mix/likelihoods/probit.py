"""The discrete-time probit likelihood, and the binary rows that latent-variable samplers need."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .discrete import DiscreteLikelihood


def probit_hazard(predictor: Tensor) -> Tensor:
    """-log(1 - p) for p = Phi(predictor): the hazard summed over a whole bin."""
    tail = predictor.abs().clamp_(max=37).mul_(0.5**0.5).erfc_()
    odds = tail.div_(2 - tail)
    return torch.where(predictor < 0, odds, odds.reciprocal()).log1p_()


@dataclass(frozen=True)
class PersonPeriods:
    """One binary outcome for each entry: the sample's `row`, the `bin`, and whether it holds the `event`."""

    row: Tensor
    bin: Tensor
    event: Tensor


def person_periods(likelihood: DiscreteLikelihood, weights: Tensor) -> PersonPeriods:
    """Whole bins that stand for partly observed, weighted ones. `weights` has an entry a row.

    A latent normal needs a whole bin of unit weight. So along each bin, survivors' shares times their
    weights are added up, and a survivor appears once each time that sum passes a half-integer. Events do
    the same with their weights alone. The expected log likelihood is the exact one, except that an event
    after late entry counts its bin whole, an error of the order of the bin's probability.
    """
    amount = likelihood.share * weights
    amount[likelihood.event_bins, likelihood.events] = 0

    def copies(amounts: Tensor) -> Tensor:
        passed = (amounts.cumsum(-1) + 0.5 + 1e-7).floor().long()
        return torch.repeat_interleave(passed.diff(prepend=torch.zeros_like(passed[..., :1])).flatten())

    survived, died = copies(amount), copies(weights[likelihood.events])
    return PersonPeriods(
        torch.cat([survived % len(weights), likelihood.events[died]]),
        torch.cat([survived // len(weights), likelihood.event_bins[died]]),
        torch.cat([torch.zeros_like(survived), torch.ones_like(died)]).bool(),
    )
