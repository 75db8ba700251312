"""Smooth log baseline rates, from each cell's events and weighted time at risk."""

import torch
from torch import Tensor

from ..data.draws import normal
from ..likelihoods.cox import TINY

# Prior standard deviations of the change in slope over a unit of the time scale below.
ROUGHNESS = (0.05, 0.15, 0.5, 1.5, 5.0, 15.0)
SLOPE_SPREAD = 1.0
LEVEL_SPREAD = 10.0
NEWTON_STEPS = 15


def _prior_roots(bins: int, like: Tensor) -> Tensor:
    """[roughness, rows, bins]: matrices whose cross-products are the prior's precisions."""
    eye = torch.eye(bins, device=like.device, dtype=like.dtype)
    weak = torch.cat([eye.diff(dim=0) / SLOPE_SPREAD, eye.mean(0, keepdim=True) / LEVEL_SPREAD])
    # On this scale a Weibull hazard, which climbs or falls steeply through the first bins, is nearly straight.
    middle = torch.arange(bins, device=like.device, dtype=like.dtype) + 0.5
    gaps = (middle.log() + 2 * middle / bins).diff()[:, None]
    bends = (eye.diff(dim=0) / gaps).diff(dim=0) / ((gaps[1:] + gaps[:-1]) / 2).sqrt()
    return torch.stack([torch.cat([bends / spread, weak]) for spread in ROUGHNESS])


def smooth_log_rates(events: Tensor, drawn_events: Tensor, at_risk: Tensor, seed: int, temper: float = 1.0) -> Tensor:
    """Draws of the log rates, [draws, strata, bins], under a second-order random walk.

    `events` is [strata, bins]; `drawn_events` carry its sampling error and `at_risk` each draw's relative
    hazards. The roughness maximises the marginal likelihood, raised to the power `temper`. Each draw is a
    Newton step from the mode, levelled so that a stratum's expected events equal its drawn ones.
    """
    usual = at_risk.mean(0)
    crude = events.sum() / usual.sum()
    exposure, counts = temper * crude * usual, temper * events
    roots = _prior_roots(events.shape[1], events)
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
