"""The product-limit estimate, and the weights by which it undoes censoring and late entry."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.sample import Sample
from ..likelihoods.risk_sets import RiskSets, by_row, running_total, sum_by, sum_by_stratum
from .scored_rows import since

# Survival that reaches zero keeps a finite log, so that later strata are not spoilt.
LEAST_SURVIVAL = 1e-30


@dataclass(frozen=True)
class ProductLimit:
    """For each slot of `sets`: the weight at risk, and survival from every cause just before it."""

    at_risk: Tensor
    before: Tensor

    @classmethod
    def of(cls, sets: RiskSets, weight: Tensor) -> "ProductLimit":
        at_risk = sets.over_rows_at_risk(weight)
        surviving = 1 - sets.over_tied_events(weight[sets.events]) / at_risk
        logs = running_total(surviving.clamp(min=LEAST_SURVIVAL).log())
        opening = torch.searchsorted(sets.keys, sets.keys - sets.keys % (len(sets.times) + 1))
        return cls(at_risk, (logs[:-1] - logs[opening]).exp())


class CensoringWeights:
    """Weights that make the rows whose state at a time is known stand for everyone who was event-free at `start`.

    Within each stratum, the events share out the Kaplan-Meier curve's drops, and those still followed share what
    is left. Without late entry these are inverse probabilities of censoring, with events first among ties.
    """

    def __init__(self, sample: Sample, start: float) -> None:
        self.sample, self.start = sample, start
        followed = since(sample, start)
        self.origin = _origins(sample, followed)
        opens = followed & (self.origin == torch.arange(len(sample), device=sample.device))
        self.sizes = sum_by_stratum(sample.weight * opens, sample)
        self.inverse = torch.zeros_like(sample.weight)
        rows = followed.nonzero()[:, 0]
        later = sample if len(rows) == len(sample) else sample[rows]
        sets = RiskSets(later)
        curve = ProductLimit.of(sets, later.weight)
        self.inverse[rows[sets.events]] = sets.at_events(curve.before / curve.at_risk)
        self.inverse *= by_row(self.sizes, sample.stratum)
        self._of_events = self.inverse * sample.weight
        # The censored are known to have outlived the events at their own time.
        self._known_until = torch.where(sample.event > 0, sample.exit.nextafter(-sample.weight), sample.exit)
        # Where one row of a subject ends as the next begins, the earlier speaks for that instant.
        known_from = torch.where(opens, sample.entry, sample.entry.nextafter(sample.entry + 1))
        self._known_from = known_from if known_from.max() > start else None

    def at(self, time: float) -> tuple[Tensor, Tensor]:
        """Each row's weight as an event by `time`, and as a survivor of it."""
        sample = self.sample
        # A comparison that writes floats is several times faster than one that writes a mask.
        ended = torch.le(sample.exit, time, out=torch.empty_like(sample.exit)).mul_(self._of_events)
        surviving = torch.ge(self._known_until, time, out=torch.empty_like(ended)).mul_(sample.weight)
        if self._known_from is not None:
            surviving *= self._known_from <= time
        left = (self.sizes - sum_by_stratum(ended, sample)).clamp_(min=0)
        share = left / sum_by_stratum(surviving, sample).clamp_(min=1e-100)
        return ended, surviving.mul_(by_row(share, sample.stratum))


def _origins(sample: Sample, followed: Tensor) -> Tensor:
    """For each row, its subject's first row among the `followed`: all that a forecast from the start may know."""
    index = torch.arange(len(sample), device=sample.device)
    if len(sample.first_rows) == len(sample):
        return index
    exits = torch.where(followed, sample.exit, torch.inf)
    first = followed & (exits == sample.reduce(exits, sample.subject, "amin")[sample.subject])
    found = sum_by(index[first], sample.subject[first], int(sample.subject.max()) + 1)
    return torch.where(followed, found[sample.subject], index)
