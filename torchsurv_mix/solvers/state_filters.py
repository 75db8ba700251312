"""Filters that pass through the bins once, and leave a normal site in each for the smoother."""

from collections.abc import Callable

import numpy as np
from numba import njit

from ..likelihoods.periods import PeriodLikelihood, period_terms
from .kalman import Sites, Smoother, drift, keep, widen

# A bin's site, from the predicted mean and covariance of its coefficients.
Correction = Callable[[PeriodLikelihood, int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# An expansion is trusted this far, in each standardised coefficient.
TRUSTED_STEP = 1.0
MOST_STEPS = 50
CENTRE_WEIGHT = 0.1


def filtered(likelihood: PeriodLikelihood, correction: Correction, last: Smoother) -> Sites:
    """One pass, from the first state as `last` smoothed it.

    That is EM's update of the starting state. It decides only where the likelihood is expanded: the smoother
    starts from the prior, so no datum counts twice. A vague start is what makes these filters diverge.
    """
    walk, count = last.walk, last.path.shape[1]
    mean, covariance = last.states[0, :, None].copy(), last.covariances[0]
    sites = Sites(np.empty_like(last.sites.pull), np.empty_like(last.sites.information))
    for bin_ in range(likelihood.bins):
        if bin_:
            drift(mean, walk.sloped, walk.gaps[bin_ - 1], False, False)
            widen(covariance, walk.noisy, walk.sloped, last.rates, walk.gaps[bin_ - 1])
        site = correction(likelihood, bin_, mean[:count, 0].copy(), covariance[:count, :count].copy())
        sites.pull[bin_], sites.information[bin_] = site
        mean[:, 0], covariance = _updated(mean[:, 0], covariance, sites.pull[bin_], sites.information[bin_])
    return sites


def _updated(
    mean: np.ndarray, covariance: np.ndarray, pull: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    kept = np.empty_like(covariance)
    keep(kept, covariance, information)
    after = covariance @ kept
    return mean + after[:, : len(pull)] @ (pull - information @ mean[: len(pull)]), (after + after.T) / 2


def extended(
    likelihood: PeriodLikelihood, bin_: int, mean: np.ndarray, covariance: np.ndarray, newton_steps: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Expand at the prediction, and then again after each extra Newton step, or one too long to trust."""
    point = mean
    for taken in range(max(MOST_STEPS, newton_steps + 1)):
        expansion = likelihood.expand(point[None], bin_)
        site = Sites.at(point, expansion.gradient[0], expansion.information[0])
        step = _updated(mean, covariance, site.pull, site.information)[0] - point
        reach = abs(step).max() / TRUSTED_STEP
        if reach < 1e-9 or (reach <= 1 and taken >= newton_steps):
            break
        point = point + step / max(reach, 1)
    return site.pull, site.information


def unscented(
    likelihood: PeriodLikelihood, bin_: int, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress the outcomes on sigma points. By Woodbury's identity, no matrix has a side for each row at risk."""
    count, root = len(mean), np.linalg.cholesky(covariance)
    eye = np.eye(count)
    points = np.concatenate([np.zeros((1, count)), eye, -eye]) * (count / (1 - CENTRE_WEIGHT)) ** 0.5
    weights = np.append(CENTRE_WEIGHT, np.full(2 * count, (1 - CENTRE_WEIGHT) / (2 * count)))
    rows, design = likelihood.design(bin_)
    means, variances = likelihood.moments(bin_, (mean + points @ root.T) @ design)
    expected, precision = weights @ means, likelihood.weight[rows] / (weights @ variances).clip(min=1e-100)
    spread, points = ((means - expected) * weights[:, None] ** 0.5, points * weights[:, None] ** 0.5)
    surprise = spread @ (precision * (likelihood.periods.outcome[likelihood.periods.within(bin_)] - expected))
    gain = np.linalg.solve(np.eye(len(points)) + (spread * precision) @ spread.T, points).T
    # The posterior of the whitened coefficients has covariance `gain @ points`; the site is that over their prior.
    sharpness, whiten = np.linalg.inv(gain @ points), np.linalg.inv(root)
    information = whiten.T @ ((sharpness + sharpness.T) / 2 - eye) @ whiten
    return whiten.T @ sharpness @ gain @ surprise + information @ mean, information


def sequential(
    likelihood: PeriodLikelihood, bin_: int, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take in one row at a time, each expanded at its own posterior mode."""
    (rows, design), periods, own = likelihood.design(bin_), likelihood.periods, likelihood.periods.within(bin_)
    # Rows are sorted by exit, and the events must not all come last. The golden ratio spreads them evenly.
    order = np.argsort(np.arange(len(rows)) * (5**0.5 - 1) / 2 % 1)
    terms = periods.share[own], periods.outcome[own], likelihood.weight[rows], likelihood.offset[bin_]
    pull, curvature = _modes(likelihood.family, order, np.ascontiguousarray(design.T), *terms, mean, covariance)
    return design @ pull, (design * curvature) @ design.T


@njit(cache=True, fastmath=True, error_model="numpy")
def _modes(
    family: int,
    order: np.ndarray,
    design: np.ndarray,
    share: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: float,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each period's site in its own predictor. `mean` and `covariance` get rank-one updates, in place."""
    count = len(mean)
    pull, curvature, along = np.empty(len(order)), np.empty(len(order)), np.empty(count)
    for i in order:
        centre, variance = 0.0, 0.0
        for j in range(count):
            along[j] = 0.0
            for k in range(count):
                along[j] += covariance[j, k] * design[i, k]
            centre += mean[j] * design[i, j]
            variance += along[j] * design[i, j]
        eta = centre
        for _ in range(MOST_STEPS):
            _, slope, bend = period_terms(family, eta + offset, share[i], outcome[i])
            pull[i], curvature[i] = weight[i] * (slope + bend * eta), weight[i] * bend
            gain = (pull[i] - curvature[i] * centre) / (1 + variance * curvature[i])
            step = centre + variance * gain - eta
            if abs(step) < 1e-6:
                break
            eta += min(max(step, -TRUSTED_STEP), TRUSTED_STEP)
        shrink = curvature[i] / (1 + variance * curvature[i])
        for j in range(count):
            mean[j] += along[j] * gain
            for k in range(count):
                covariance[j, k] -= shrink * along[j] * along[k]
    return pull, curvature
