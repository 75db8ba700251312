"""The forward search and backward pruning of MARS, as weighted least squares for many draws at once.

Gains are on the scale of chi-squared statistics. A term must repay the search that found it, so its gain
is counted net of a cost for its knot, its interaction or its change with time.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..layers.hinges import Hinges, products
from .newton import invert
from .term_logistic import Terms

KNOT_COST, INTERACTION_COST, TIME_COST = 2.0, 4.0, 2.0
# A term needs about this many expected events where it is not zero.
LEAST_SUPPORT = 10.0
# Equivalent terms tie, and the earlier wins whatever the rounding.
TIE_BREAK = 1e-8


@dataclass
class Working:
    """A likelihood's expansion in a score s [channels] of each row: `target`' s - s' `moments` s / 2."""

    moments: Tensor
    target: Tensor

    def weighted(self, weights: Tensor) -> "Working":
        return Working(self.moments * weights[:, None, None], self.target * weights[:, None])

    def normal_equations(self, terms: Terms) -> tuple[Tensor, Tensor]:
        return terms.gram(self.moments), terms.inner(self.target)


@dataclass
class Found:
    """Terms as `HingeScore` holds them. An infinite `costs` entry marks a place where no term was found."""

    factors: Tensor
    channels: Tensor
    costs: Tensor


class HingeSearch:
    """`fixed` holds the terms [1, terms, rows] that every model has. `timed` marks factors that may vary in time."""

    def __init__(self, hinges: Hinges, x: Tensor, owners: Tensor, fixed: Terms, timed: Tensor) -> None:
        self.values, self.fixed, self.timed = hinges(x), fixed, timed
        self.squares, self.supports = self.values.square(), (self.values != 0).float()
        self.owners = torch.where(hinges.signs == 0, -1, owners[hinges.features])
        bent = torch.cat([(hinges.floors == 0).double(), x.new_tensor([0, 1, 1])])
        self.costs = KNOT_COST * bent
        self.interaction_costs = torch.cat([x.new_full((len(hinges),), INTERACTION_COST), x.new_full((3,), TIME_COST)])

    def terms(self, found: Found) -> Terms:
        """The fixed terms, then those found."""
        draws, values = len(found.costs), products(self.values, found.factors) * found.costs.isfinite()[..., None]
        return Terms(
            torch.cat([self.fixed.values.expand(draws, -1, -1), values], 1),
            torch.cat([self.fixed.channels.expand(draws, -1), found.channels], 1),
        )

    def _against(self, parents: Tensor, directions: Tensor) -> Tensor:
        """[draws, parents, directions, candidates]: each parent times each factor, then each function of time."""
        on_factors = (parents[:, :, None] * directions[:, None, :, 0]) @ self.values.T
        on_time = (parents @ directions[:, :, 1:].flatten(1, 2).mT).unflatten(2, (directions.shape[1], -1))
        return torch.cat([on_factors, on_time], -1)

    def forward(self, working: Working, degree: int, steps: int, most_degree: int) -> Found:
        """Add the best product of an earlier term and one more factor, `steps` times.

        Each candidate's inner product with the residual, and its length apart from the model, are kept up to
        date as terms enter, so a step costs one matrix product. As in fast MARS, only early terms are parents.
        """
        moments, (draws, channels, rows) = working.moments, working.target.shape
        every, held = torch.arange(draws, device=moments.device), self.fixed.channels.shape[1]
        slots, width, count = 1 + (degree > 1) * (steps // 2), len(self.costs), len(self.values)
        # `directions` are the model's terms, made orthonormal and then multiplied by the weights.
        residual, directions = working.target.clone(), moments.new_empty(draws, held + steps, channels, rows)
        parents, lineage = moments.new_ones(draws, slots, rows), every.new_zeros(draws, slots, most_degree)
        inner, length, least = moments.new_zeros(3, draws, slots, width)
        costs = moments.new_full((draws, slots, width), torch.inf)
        order = TIE_BREAK * torch.arange(slots * width, device=every.device).view(slots, width)

        def enter(values: Tensor, channel: Tensor, place: int) -> Tensor:
            direction, earlier = moments[every, channel] * values[:, None], directions[:, :place]
            whole = (direction[every, channel] * values).sum(-1)
            overlap = (earlier.flatten(1, 2) @ values[..., None]).view(draws, place, channels)[every, :, channel]
            rest = whole - overlap.square().sum(-1)
            scale = torch.where(rest > 1e-9 * whole, rest.rsqrt(), 0.0)
            direction -= (overlap[:, None] @ earlier.flatten(2)).view_as(direction)
            directions[:, place] = direction.mul_(scale[:, None, None])
            explained = (residual[every, channel] * values).sum(-1) * scale
            residual.addcmul_(direction, explained[:, None, None], value=-1)
            return explained

        def adopt(slot: int, placed: int, cost: Tensor) -> None:
            parent, ancestors = parents[:, slot], lineage[:, slot]
            spread = moments.diagonal(0, 1, 2).mT * parent.square()[:, None]
            whole = torch.cat([spread[:, 0] @ self.squares.T, spread[:, 1:].sum(-1)], 1)
            inner[:, slot] = self._against(parent[:, None], residual[:, None])[:, 0, 0]
            length[:, slot] = whole - self._against(parent[:, None], directions[:, :placed])[:, 0].square().sum(1)
            least[:, slot] = 1e-6 * whole + 1e-12
            support = (moments[:, 0, 0] * (parent != 0)).float() @ self.supports.T
            repeated = (self.owners[ancestors][..., None] == self.owners).any(1) | (self.owners < 0)
            in_time = self.timed[ancestors].all(1, keepdim=True).expand(-1, channels - 1) & (slot > 0)
            allowed = torch.cat(
                [((support >= LEAST_SUPPORT) | (self.costs[:count] + slot == 0)) & ~repeated, in_time], 1
            )
            costs[:, slot] = torch.where(
                allowed, cost[:, None] + self.costs + (slot > 0) * self.interaction_costs, torch.inf
            )

        for place in range(held):
            enter(self.fixed.values[:, place].expand(draws, -1), self.fixed.channels[:, place].expand(draws), place)
        adopt(0, held, moments.new_zeros(draws))
        found = []
        for step in range(steps):
            live = slice(min(step + 1, slots))
            net = torch.where(length > least, inner.square() / length - costs - order, -torch.inf)
            best, choice = net.flatten(1).max(1)
            slot, candidate, real = choice // width, choice % width, best.isfinite()
            factor, channel = candidate * (candidate < count), (candidate - count + 1).clamp(min=0)
            factors = lineage[every, slot]
            factors[every, (factors > 0).sum(1).clamp(max=most_degree - 1)] += factor
            factors, values = factors * real[:, None], parents[every, slot] * self.values[factor] * real[:, None]
            found.append((factors, channel * real, torch.where(real, costs[every, slot, candidate], torch.inf)))
            if step + 1 == steps:
                break
            explained = enter(values, channel, held + step)
            overlap = self._against(parents[:, live], directions[:, held + step, None])[:, :, 0]
            inner[:, live] -= overlap * explained[:, None, None]
            length[:, live] -= overlap.square()
            if step + 1 < slots:
                parents[:, step + 1], lineage[:, step + 1] = values, factors
                fertile = real & (channel == 0) & ((factors > 0).sum(1) < degree)
                adopt(step + 1, held + step + 1, torch.where(fertile, 0.0, torch.inf))
        return Found(*(torch.stack(part, 1) for part in zip(*found, strict=True)))


def prune(gram: Tensor, target: Tensor, costs: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the found term of least net gain until none is left. They are the last terms of the equations.

    Returns, for each size from zero, the coefficients [draws, sizes, terms] and which found terms are in.
    """
    held, every = gram.shape[1] - costs.shape[1], torch.arange(len(gram), device=gram.device)
    diagonal = gram.diagonal(0, -2, -1)
    covariance = invert(gram + torch.diag_embed(1e-9 * diagonal + (diagonal == 0)))
    solutions, present = [(covariance @ target[..., None])[..., 0]], [torch.ones_like(costs, dtype=torch.bool)]
    for _ in range(costs.shape[1]):
        solution, variance = solutions[-1], covariance.diagonal(0, -2, -1)
        net = (solution.square() / variance)[:, held:] - costs
        weakest = net.masked_fill(~present[-1], torch.inf).argmin(1)
        column = covariance[every, :, held + weakest]
        pivot = column / column[every, held + weakest, None]
        solutions.append(solution - pivot * solution[every, held + weakest, None])
        covariance = covariance - pivot[:, :, None] * column[:, None]
        present.append(present[-1] & (torch.arange(costs.shape[1], device=gram.device) != weakest[:, None]))
    return torch.stack(solutions[::-1], 1), torch.stack(present[::-1], 1) & costs.isfinite()[:, None]
