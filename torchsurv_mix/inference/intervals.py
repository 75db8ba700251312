"""From draws to an estimate and an interval, by the rule that fits their kind."""

from math import ceil
from numbers import Real
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ..data.draws import BAG_SHARE, Draws
from ..errors import InputError


def check_level(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"'level' must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def draws_needed(level: float) -> int:
    """The fewest draws whose range is an interval of this level."""
    return ceil(round(2 / (1 - level) - 1, 6))


def critical_value(level: float, degrees_of_freedom: int | None) -> float:
    tail = (1 + check_level(level)) / 2
    if degrees_of_freedom is None:
        return NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, tail))


def summarise(values: Tensor, draws: Draws, level: float, bounds: tuple[float, float] | None = None) -> Tensor:
    """[draws, ...] to [3, ...]: the estimate, and the lower and upper limits. Ratios come in as logs."""
    level = check_level(level)
    estimate = values[0] if draws.first else values.mean(0)
    spread = values[draws.first :]
    if draws.count < 2 or draws.kind == "fold":
        lower = upper = torch.full_like(estimate, torch.nan)
    elif draws.kind == "survey":
        margin = (spread - estimate).square().mean(0).sqrt() * critical_value(level, draws.degrees_of_freedom)
        lower, upper = estimate - margin, estimate + margin
    elif draws.kind == "little_bags":
        freedom = min(draws.count // 2, draws.degrees_of_freedom or draws.count)
        margin = little_bags_variance((spread - estimate) / BAG_SHARE).sqrt() * critical_value(level, freedom)
        lower, upper = estimate - margin, estimate + margin
    else:
        if level > 0.95 and draws.count < draws_needed(level):
            raise InputError(f"level={level:g} needs {draws_needed(level):,} draws, and the fit has {draws.count:,}.")
        lower, upper = _percentiles(spread, (1 - level) / 2)
        if draws.design_effect != 1:
            few_units = critical_value(level, draws.degrees_of_freedom) / critical_value(level, None)
            lower, upper = (estimate.lerp(end, draws.design_effect**0.5 * few_units) for end in (lower, upper))
    limits = torch.stack([estimate, lower, upper])
    return limits if bounds is None else limits.clamp_(*bounds)


def little_bags_variance(deviations: Tensor) -> Tensor:
    """The variance of an ensemble, from its bags' deviations (Sexton and Laake, 2009).

    It is the spread between half-samples, less the noise that the two bags of each show. That difference can
    be negative, so this is its posterior mean under a flat prior on positive values, plus the ensemble's own noise.
    """
    first, second = deviations[0::2], deviations[1::2]
    between, noise = ((first + second) / 2).square().mean(0), ((first - second) / 2).square().mean(0)
    error = ((between.square() + noise.square()) * 2 / len(first)).sqrt()
    ratio = (between - noise) / error.clamp(min=1e-300)
    mills = (2 / torch.pi) ** 0.5 / torch.special.erfcx(-ratio / 2**0.5)
    return error * (ratio + mills) + between / len(first)


def widen_to_monotone(limits: np.ndarray, times: np.ndarray, draws: Draws, *, falling: bool) -> None:
    """Make the limits in [3, ..., times] move one way, as their curve does. A variance's noise can bend them back."""
    if draws.kind != "little_bags" and draws.design_effect == 1:
        return
    order = np.argsort(times if falling else -times, kind="stable")
    empty = np.isnan(limits)
    limits[1][..., order] = np.fmin.accumulate(limits[1][..., order], -1)
    limits[2][..., order[::-1]] = np.fmax.accumulate(limits[2][..., order[::-1]], -1)
    limits[empty] = np.nan


def _percentiles(values: Tensor, tail: float) -> tuple[Tensor, Tensor]:
    """The order statistics at (n + 1) `tail` from each end, which cover as stated even with few draws."""
    position = max((len(values) + 1) * tail - 1, 0.0)
    whole = min(int(position), len(values) - 2)
    across = values.movedim(0, -1).contiguous()
    lowest, highest = (across.topk(whole + 2, largest=largest).values for largest in (False, True))
    lower, upper = (torch.lerp(end[..., -2], end[..., -1], position - whole) for end in (lowest, highest))
    return lower, upper
