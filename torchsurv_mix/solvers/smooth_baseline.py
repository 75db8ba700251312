"""Smooth log baseline rates, from each cell's events and weighted time at risk."""

import torch
from torch import Tensor

from ..data.draws import normal
from ..likelihoods.cox import TINY

# Prior standard deviations of the change in slope over a unit of a clock below: of the bins' order, and of time.
ROUGHNESS, NEARLY_STRAIGHT = (0.15, 0.5, 1.5, 5.0, 15.0), 0.02
SLOPE_SPREAD = 1.0
LEVEL_SPREAD = 10.0
NEWTON_STEPS = 15
# Bins' centres are taken to be at least this share of the whole span apart.
LEAST_GAP = 2e-3


def _prior_roots(centres: Tensor) -> Tensor:
    """[priors, rows, bins]: matrices whose cross-products are the priors' precisions.

    A Weibull log hazard is straight in log time and a Gompertz one in time, so those are the two stiffest priors.
    The rest follow the bins' order, stretched over the first few, where hazards often climb or fall steeply.
    """
    bins = len(centres)
    eye = torch.eye(bins, device=centres.device, dtype=centres.dtype)
    weak = torch.cat([eye.diff(dim=0) / SLOPE_SPREAD, eye.mean(0, keepdim=True) / LEVEL_SPREAD])
    middle = torch.arange(bins, device=centres.device, dtype=centres.dtype) + 0.5
    order = middle.log() + 2 * middle / bins
    gaps = torch.stack([centres.log(), centres, *[order] * len(ROUGHNESS)]).diff()[..., None]
    gaps = (gaps / gaps.sum(1, keepdim=True).clamp(min=TINY)).clamp(min=LEAST_GAP) * (order[-1] - order[0])
    bends = (eye.diff(dim=0) / gaps).diff(dim=1) / ((gaps[:, 1:] + gaps[:, :-1]) / 2).sqrt()
    spreads = centres.new_tensor([NEARLY_STRAIGHT, NEARLY_STRAIGHT, *ROUGHNESS])
    return torch.cat([bends / spreads[:, None, None], weak.expand(len(bends), -1, -1)], 1)


def smooth_log_rates(
    events: Tensor, drawn_events: Tensor, at_risk: Tensor, centres: Tensor, seed: int, temper: float = 1.0
) -> Tensor:
    """Draws of the log rates, [draws, strata, bins], under a second-order random walk.

    `events` is [strata, bins]; `drawn_events` carry its sampling error and `at_risk` each draw's relative
    hazards. `centres` are the bins' times since the first edge. The prior is the one that maximises the marginal
    likelihood, raised to the power `temper`. Each draw is a Newton step from the mode, levelled so that a
    stratum's expected events equal its drawn ones.
    """
    usual = at_risk.mean(0)
    crude = events.sum() / usual.sum()
    exposure, counts = temper * crude * usual, temper * events
    roots = _prior_roots(centres)
    precision = (roots.mT @ roots)[:, None]
    mode = ((counts + 0.5) / (exposure + 0.5)).log().expand(len(roots), -1, -1)
    for _ in range(NEWTON_STEPS):
        expected, pull = exposure * mode.exp(), (precision @ mode[..., None])[..., 0]
        curvature = precision + torch.diag_embed(expected)
        step = torch.linalg.solve(curvature, counts - expected - pull)
        mode = mode + step / (step.abs().amax(-1, keepdim=True) / 2).clamp(min=1)
    evidence = (mode * (counts - pull / 2) - expected).sum(-1) + (precision.logdet() - curvature.logdet()) / 2
    best = int(evidence.sum(1).argmax())

    shift = (at_risk / usual).log()
    level = shift.gather(-1, usual.argmax(-1)[None, :, None].expand(len(shift), -1, -1))
    shift = torch.where(usual > 1e-200, shift - level, 0.0).clamp(-3, 3)
    # A cell's drawn events vary with its own count, which is zero in many cells of a sparse stratum.
    noise = temper * (drawn_events - events) - expected[best] * shift
    noise += normal(seed, 5, (*noise.shape[:2], roots.shape[1]), events.device) @ roots[best]
    rates = mode[best] + (noise.transpose(0, 1) @ torch.linalg.inv(curvature[best])).transpose(0, 1).clamp(-20, 20)
    total = drawn_events.sum(-1, keepdim=True).clamp(min=TINY).log()
    return rates + total - (rates + at_risk.log()).logsumexp(-1, keepdim=True).clamp(min=-300)
