"""How well risks rank subjects: concordance and the area under the ROC curve, in n log n."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.sample import Sample
from ..likelihoods.risk_sets import RiskSets, running_total, sum_by
from ..solvers.rank_sums import dense_ranks, weight_below


@dataclass(frozen=True)
class Pairs:
    """For each row, the weight of the pairs that it is in, and of those in the right order. A tie counts half."""

    concordant: Tensor
    comparable: Tensor


def ranks(values: Tensor) -> Tensor:
    """From zero, with ties sharing one. NumPy sorts several times faster than torch does on a CPU."""
    array = values.cpu().numpy()
    return torch.as_tensor(dense_ranks(array, array.argsort()), device=values.device)


def _weight_below(keys: Tensor, rank: Tensor, weight: Tensor, asked_keys: Tensor, asked_rank: Tensor) -> Tensor:
    """`weight_below`, for keys in any order."""
    points = [values.cpu().numpy() for values in (keys, rank, weight)]
    questions = [values.cpu().numpy() for values in (asked_keys, asked_rank)]
    added, asked = np.argsort(points[0]), np.argsort(questions[0])
    sums = np.empty(len(asked))
    sums[asked] = weight_below(*(values[added] for values in points), *(values[asked] for values in questions))
    return torch.as_tensor(sums, device=keys.device)


def concordance_pairs(sample: Sample, risk: Tensor, time_weight: Tensor | None = None) -> Pairs:
    """Each event against the rows of its stratum that outlive it. `time_weight` multiplies an event's pairs."""
    if not sample.event.any():
        return Pairs(torch.zeros_like(sample.weight), torch.zeros_like(sample.weight))
    sets, weight = RiskSets(sample), sample.weight
    enter = torch.zeros_like(sets.leave) if sets.enter is None else sets.enter
    own = weight if time_weight is None else weight * time_weight
    # Events at one time are not compared, so an event's row leaves just before its slot.
    return _pairs(sets, ranks(risk), own, weight, enter, sets.leave - sample.event)


def competing_pairs(sample: Sample, risk: Tensor, inverse: Tensor, competing: Tensor) -> Pairs:
    """Wolbers's pairs: each event against those who outlive it, and against the `competing` events before it.

    `inverse` is the censoring weight of each event of any cause, or zero to leave it out.
    """
    later = concordance_pairs(sample, risk, inverse.square())
    if not sample.event.any():
        return later
    sets, weight = RiskSets(sample), sample.weight * inverse
    ends = torch.searchsorted(sets.keys, (sample.stratum + 1) * (len(sets.times) + 1))
    earlier = _pairs(sets, ranks(risk), weight, weight * competing, sets.leave, ends)
    return Pairs(later.concordant + earlier.concordant, later.comparable + earlier.comparable)


def _pairs(sets: RiskSets, rank: Tensor, as_event: Tensor, as_other: Tensor, enter: Tensor, leave: Tensor) -> Pairs:
    """Each event against the rows whose slots, from `enter` up to `leave`, include its own. Rows weigh `as_` each."""
    concordant, comparable = torch.zeros_like(as_event), torch.zeros_like(as_event)
    events, slot, own = sets.events, sets.slot, as_event[sets.events]
    ends, signed = torch.cat([enter, leave]), torch.cat([as_other, -as_other])
    concordant[events] = own * _weight_below(ends, rank.repeat(2), signed, slot, rank[events])
    comparable[events] = own * sum_by(signed, ends, len(sets) + 1).cumsum(0)[slot]
    higher = _weight_below(slot + 1, rank.max() - rank[events], own, ends, (rank.max() - rank).repeat(2))
    met = running_total(sets.over_tied_events(own))[ends]
    for totals, passed in ((concordant, higher), (comparable, met)):
        totals -= (signed * passed).view(2, -1).sum(0)
    return Pairs(concordant, comparable)


def pairs_over_time(sample: Sample, risks: Tensor, cuts: Tensor) -> Pairs:
    """Antolini's pairs: an event in the k-th span between the `cuts` is compared on `risks[k]`."""
    concordant, comparable = torch.zeros_like(sample.weight), torch.zeros_like(sample.weight)
    first, last = (torch.searchsorted(cuts, times) for times in (sample.entry, sample.exit))
    for span in range(len(cuts) + 1):
        rows = ((first <= span) & (span <= last)).nonzero()[:, 0]
        present = replace(sample, x=sample.x[:, :0])[rows]
        pairs = concordance_pairs(replace(present, event=present.event * (last[rows] == span)), risks[span, rows])
        concordant[rows] += pairs.concordant
        comparable[rows] += pairs.comparable
    return Pairs(concordant, comparable)


def case_control_pairs(rank: Tensor, cases: Tensor, controls: Tensor) -> Pairs:
    """Every case against every control, from each row's weight as one and as the other."""
    size = int(rank.max()) + 1
    controls_at, cases_at = sum_by(controls, rank, size), sum_by(cases, rank, size)
    all_controls, all_cases = float(controls_at.sum()), float(cases_at.sum())
    controls_below = controls_at.cumsum(0).sub_(controls_at, alpha=0.5)
    cases_above = cases_at.cumsum(0).sub_(cases_at, alpha=0.5).neg_().add_(all_cases)
    concordant = controls_below.gather(0, rank).mul_(cases).addcmul_(controls, cases_above.gather(0, rank))
    return Pairs(concordant, (cases * all_controls).add_(controls, alpha=all_cases))
