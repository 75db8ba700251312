"""Smoothness selection by restricted maximum likelihood (REML), for any concave objective.

`penalties` is [smoothing parameters, coefficients], the diagonals of the penalties. With log smoothing
parameters r, the coefficients' prior precision is the diagonal exp(r) @ penalties.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.draws import normal, uniform_bits
from ..runtime import chunk_size, chunks
from .newton import Objective, Solution, invert, maximise

ROUNDS = 50
REML_STEPS = 30
LONGEST_REML_STEP = 3.0
# Log smoothing parameters stay this close to the value that halves their smoothest penalised column.
LOWEST, HIGHEST = -16.0, 12.0
# Selection stops when the restricted log likelihood is this flat.
REML_TOLERANCE = 1e-3
GRID_STEP = 0.5


@dataclass
class Penalised:
    """`objective` less the penalty of the diagonal `precision` [draws, parameters]."""

    objective: Objective
    precision: Tensor

    def __call__(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.objective(parameters)
        pull = self.precision * parameters
        return value - 0.5 * (pull * parameters).sum(-1), gradient - pull

    def information(self, parameters: Tensor) -> Tensor:
        return self.objective.information(parameters) + torch.diag_embed(self.precision)


@dataclass
class Quadratic:
    """A log likelihood's expansion, `target` b - b' `information` b / 2, under which REML is exact."""

    information: Tensor
    target: Tensor
    penalties: Tensor

    def posterior(self, log_smoothing: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients' mean and covariance."""
        covariance = invert(self.information + torch.diag_embed(log_smoothing.exp() @ self.penalties))
        return (covariance @ self.target[..., None])[..., 0], covariance

    def restricted(self, log_smoothing: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The restricted log likelihood, its gradient and its Hessian."""
        parts = log_smoothing.exp()[..., None] * self.penalties
        precision = parts.sum(-2)
        prior = torch.where(precision > 0, precision, 1.0)
        mean, covariance = self.posterior(log_smoothing)
        value = (mean * self.target).sum(-1) + prior.log().sum(-1) + torch.linalg.slogdet(covariance)[1]
        shares, pulls = parts / prior[:, None], parts * mean[:, None]
        gradient = (shares - parts * (covariance.diagonal(0, -2, -1) + mean.square())[:, None]).sum(-1)
        hessian = parts @ covariance.square() @ parts.mT - shares @ shares.mT + 2 * pulls @ covariance @ pulls.mT
        return value / 2, gradient / 2, (hessian + torch.diag_embed(gradient)) / 2

    @property
    def halving(self) -> Tensor:
        """The log smoothing parameters that would each halve their smoothest penalised column."""
        ratio = self.information.diagonal(0, -2, -1)[:, None].clamp(min=1e-8) / self.penalties
        return ratio.masked_fill(self.penalties == 0, 0).amax(-1).log()

    def select(self, log_smoothing: Tensor, origin: Tensor) -> Tensor:
        """Climb the restricted likelihood by Newton's method, with curvatures forced to be negative."""
        state = self.restricted(log_smoothing)
        length = torch.ones_like(state[0])
        for _ in range(REML_STEPS):
            value, gradient, hessian = state
            free = torch.where(gradient > 0, log_smoothing < origin + HIGHEST, log_smoothing > origin + LOWEST)
            free &= gradient.abs() > REML_TOLERANCE / 10
            moving = ((gradient * free).abs() > REML_TOLERANCE).any(-1) & (length > 1e-3)
            if not moving.any():
                break
            curvature, axes = torch.linalg.eigh(hessian * free[:, None] * free[..., None])
            step = (axes / curvature.abs().clamp(min=1e-6)[:, None] @ axes.mT @ (gradient * free)[..., None])[..., 0]
            step *= (length * moving * (LONGEST_REML_STEP / step.abs().amax(-1)).clamp(max=1))[:, None]
            trial = (log_smoothing + step).clamp(origin + LOWEST, origin + HIGHEST)
            new_state = self.restricted(trial)
            better = new_state[0] >= value
            log_smoothing[better] = trial[better]
            for old, new in zip(state, new_state, strict=True):
                old[better] = new[better]
            length = torch.where(better, 1.0, length / 4)
        return log_smoothing


@dataclass
class Smoothed:
    """A fit for each draw. `quadratic` is its likelihood's expansion, and `covariance` the Bayesian one."""

    solution: Solution
    log_smoothing: Tensor
    quadratic: Quadratic
    covariance: Tensor
    settled: Tensor

    @property
    def precision(self) -> Tensor:
        return self.log_smoothing.exp() @ self.quadratic.penalties

    @property
    def degrees_of_freedom(self) -> Tensor:
        """[draws, coefficients]: each one's effective share of a parameter."""
        return 1 - self.covariance.diagonal(0, -2, -1) * self.precision


def smooth(objective: Objective, penalties: Tensor, start: Tensor) -> Smoothed:
    """Alternate REML on the likelihood's quadratic expansion with a Newton step, until neither moves.

    Like the Fellner-Schall method, this neglects how the information changes with the smoothing.
    """

    def expansion(parameters: Tensor, gradient: Tensor) -> Quadratic:
        information = objective.information(parameters)
        return Quadratic(information, gradient + (information @ parameters[..., None])[..., 0], penalties)

    parameters = start.clone()
    value, gradient = objective(parameters)
    quadratic = expansion(parameters, gradient)
    origin = quadratic.halving
    log_smoothing, moving = origin.clone(), torch.ones_like(value, dtype=torch.bool)
    for _ in range(ROUNDS):
        log_smoothing[moving] = quadratic.select(log_smoothing.clone(), origin)[moving]
        penalised = Penalised(objective, log_smoothing.exp() @ penalties)
        covariance = quadratic.posterior(log_smoothing)[1]
        # Quasi-Newton steps cost far less than the information does.
        solution = maximise(penalised, parameters, tolerance=1e-2, inverse=covariance)
        change = solution.parameters - parameters
        moving &= (change[:, None] @ quadratic.information @ change[..., None]).flatten() > 1e-3
        if not moving.any():
            break
        parameters = torch.where(moving[:, None], solution.parameters, parameters)
        quadratic = expansion(parameters, objective(parameters)[1])
    solution = maximise(penalised, parameters, inverse=covariance)
    if not solution.converged.all():
        solution = maximise(penalised, solution.parameters)
        quadratic = expansion(solution.parameters, objective(solution.parameters)[1])
        covariance = quadratic.posterior(log_smoothing)[1]
    return Smoothed(solution, log_smoothing, quadratic, covariance, ~moving)


def draw_smoothing(fit: Smoothed, count: int, seed: int) -> Tensor:
    """[count, smoothing parameters]: each from its posterior in the first fit, given the others' estimates.

    The prior is uniform in the term's effective degrees of freedom. Unlike a normal approximation, this
    lets a term that REML made straight bend as far as the data allow.
    """
    penalties, estimates, precision = fit.quadratic.penalties, fit.log_smoothing[0], fit.precision[0]
    offsets = torch.arange(LOWEST, HIGHEST, GRID_STEP, dtype=penalties.dtype, device=penalties.device)
    chances = uniform_bits(seed, torch.arange(len(penalties), device=penalties.device) + 2**41, count).double() / 2**31
    draws, origin = estimates.repeat(count, 1), fit.quadratic.halving[0]
    mean, covariance = fit.solution.parameters[0], fit.covariance[0]
    for index, penalty in enumerate(penalties):
        # The likelihood of this penalty's columns, with all the others integrated out.
        own, grid = penalty.nonzero()[:, 0], origin[index] + offsets
        joint = invert(covariance[own][:, own])
        others = (estimates.exp() * (torch.arange(len(penalties), device=own.device) != index)) @ penalties[:, own]
        prior = others + grid.exp()[:, None] * penalty[own]
        spread, target = invert(joint + torch.diag_embed(prior - precision[own])), joint @ mean[own]
        restricted = (spread @ target @ target + prior.log().sum(-1) + torch.linalg.slogdet(spread)[1]) / 2
        shrinkage = (spread.diagonal(0, -2, -1) * prior).sum(-1)
        mass = ((restricted[1:] + restricted[:-1]) / 2).softmax(0) * shrinkage.diff().clamp(min=1e-12)
        cumulative = mass.cumsum(0) / mass.sum()
        cell = torch.searchsorted(cumulative, chances[index]).clamp_(max=len(mass) - 1)
        draws[:, index] = grid[cell] + GRID_STEP / 2
    return draws


def draw_coefficients(fit: Smoothed, gradient_noise: Tensor, seed: int) -> Tensor:
    """One Newton step from the first fit, under a perturbed gradient, redrawn smoothing and a random prior mean.

    If `gradient_noise` [draws, coefficients] has the information as its covariance, these are draws from the
    normal posterior, mixed over the smoothing. Noise from resampling makes them robust to the design.
    """
    count, size = gradient_noise.shape
    information, mode = fit.quadratic.information[0], fit.solution.parameters[0]
    precision = draw_smoothing(fit, count, seed).exp() @ fit.quadratic.penalties
    pull = gradient_noise + precision.sqrt() * normal(seed, 1, (count, size), mode.device)
    pull += (fit.precision[0] - precision) * mode
    # A coefficient that diverges is held still, or its boundless draws would spoil every prediction.
    floor = torch.where(fit.solution.unsettled[0], 1e12, 1e-12) * information.diagonal().amax().clamp(min=1)
    steps = []
    for chunk in chunks(count, chunk_size(size * size, mode.device, cpu_scale=2)):
        root = torch.linalg.cholesky_ex(information + torch.diag_embed(precision[chunk] + floor))[0]
        steps.append(torch.cholesky_solve(pull[chunk, :, None], root)[..., 0])
    return mode + torch.cat(steps)
