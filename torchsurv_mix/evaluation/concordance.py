"""How well risks rank subjects: concordance and the area under the ROC curve, in n log n."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numba import njit
from torch import Tensor

from ..data.sample import Sample
from ..likelihoods.risk_sets import RiskSets, running_total, sum_by


@dataclass(frozen=True)
class Pairs:
    """For each row, the weight of the pairs that it is in, and of those in the right order. A tie counts half."""

    concordant: Tensor
    comparable: Tensor


def ranks(values: Tensor) -> Tensor:
    """From zero, with ties sharing one. NumPy sorts several times faster than torch does on a CPU."""
    return torch.as_tensor(np.unique(values.cpu().numpy(), return_inverse=True)[1], device=values.device)


@njit(cache=True)
def _sweep(
    keys: np.ndarray, rank: np.ndarray, weight: np.ndarray, asked_keys: np.ndarray, asked_rank: np.ndarray
) -> np.ndarray:
    """A Fenwick tree over the ranks. Both sets of keys ascend."""
    size = max(rank.max(), asked_rank.max()) + 1
    tree, tied, sums, added = np.zeros(size + 1), np.zeros(size), np.empty(len(asked_keys)), 0
    for question in range(len(asked_keys)):
        while added < len(keys) and keys[added] <= asked_keys[question]:
            tied[rank[added]] += weight[added]
            node = rank[added] + 1
            while node <= size:
                tree[node] += weight[added]
                node += node & -node
            added += 1
        node = asked_rank[question]
        total = 0.5 * tied[node]
        while node > 0:
            total += tree[node]
            node -= node & -node
        sums[question] = total
    return sums


def _weight_below(keys: Tensor, rank: Tensor, weight: Tensor, asked_keys: Tensor, asked_rank: Tensor) -> Tensor:
    """For each question, the weight of the points with a key up to its own and a lower rank. Ties count half."""
    points = [values.cpu().numpy() for values in (keys, rank, weight)]
    questions = [values.cpu().numpy() for values in (asked_keys, asked_rank)]
    added, asked = np.argsort(points[0]), np.argsort(questions[0])
    sums = np.empty(len(asked))
    sums[asked] = _sweep(*(values[added] for values in points), *(values[asked] for values in questions))
    return torch.as_tensor(sums, device=keys.device)


def concordance_pairs(sample: Sample, risk: Tensor, time_weight: Tensor | None = None) -> Pairs:
    """Each event against the rows of its stratum that outlive it. `time_weight` multiplies an event's pairs."""
    concordant, comparable = torch.zeros_like(sample.weight), torch.zeros_like(sample.weight)
    if not sample.event.any():
        return Pairs(concordant, comparable)
    sets, rank, weight = RiskSets(sample), ranks(risk), sample.weight
    events, slot = sets.events, sets.slot
    own = weight[events] if time_weight is None else (weight * time_weight)[events]
    enter = torch.zeros_like(sets.leave) if sets.enter is None else sets.enter
    # Events at one time are not compared, so an event's row leaves just before its slot.
    ends, signed = torch.cat([enter, sets.leave - sample.event]), torch.cat([weight, -weight])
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
