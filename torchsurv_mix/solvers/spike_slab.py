"""Gibbs sampling of blocks of coefficients under spike-and-slab scales, for a quadratic log likelihood.

The log likelihood is h'b - b'Hb / 2, so a pass costs nothing for each subject. A term's coefficients are
zero, or independent normals with one of `SCALES`. H must be diagonal within each term.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from .spike_slab_prior import LOG_SCALES, SCALES, STATES, Prior, fill_table, update_group, update_kinds

PRECISIONS = SCALES**-2
SWAP_PARTNERS, LEAST_OVERLAP = 3, 0.25
# A pass tries this share of the swaps.
SWAP_SHARE = 0.12
# The included columns are drawn together in this share of the passes, while there are at most this many.
JOINT_SHARE, MOST_JOINT = 0.2, 200


class State(NamedTuple):
    """Each array has a line for each chain. `residual` is h - Hb. `odds` and `size` are standard normals."""

    coefficients: np.ndarray
    residual: np.ndarray
    scale: np.ndarray
    idle: np.ndarray
    odds: np.ndarray
    size: np.ndarray


def first_state(prior: Prior, chains: int, rng: np.random.Generator) -> State:
    """Chains that start with no term in, and with different draws of what the prior learns."""
    zeros, sources = np.zeros((chains, prior.starts[-1])), prior.loadings.shape[1]
    scale, idle = np.zeros((chains, len(prior.kind)), np.int64), rng.integers(0, 2, (chains, len(prior.children)))
    return State(zeros, zeros.copy(), scale, idle, *rng.standard_normal((2, chains, sources)))


class Quadratic(NamedTuple):
    """`variance` [columns, states] and `log_volume` [terms, states] are the fixed parts of a term's update.

    `swaps` [pairs, 2] are terms that can stand in for each other, such as those of correlated exposures.
    """

    information: np.ndarray
    variance: np.ndarray
    log_volume: np.ndarray
    swaps: np.ndarray


def prepare(information: np.ndarray, starts: np.ndarray) -> Quadratic:
    spike = ((0, 0), (1, 0))
    variance = np.pad(1 / (information.diagonal().clip(min=0)[:, None] + PRECISIONS), spike)
    log_volume = np.pad(np.add.reduceat(0.5 * np.log(variance[:, 1:]) - LOG_SCALES, starts[:-1]), spike)
    root = np.sqrt(variance[:, STATES // 2])
    overlap = np.square(information * root[:, None] * root)
    overlap = np.add.reduceat(np.add.reduceat(overlap, starts[:-1]), starts[:-1], axis=1)
    np.fill_diagonal(overlap, 0)
    partners = []
    for _ in range(SWAP_PARTNERS):
        term = np.flatnonzero(overlap.max(1) > LEAST_OVERLAP)
        nearest = overlap.argmax(1)[term]
        overlap[term, nearest] = 0
        partners.append(np.column_stack([term, nearest]))
    swaps = np.unique(np.sort(np.concatenate(partners), 1), axis=0)
    return Quadratic(np.ascontiguousarray(information), variance, log_volume, np.ascontiguousarray(swaps))


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _assign(column: int, value: float, coefficients: np.ndarray, residual: np.ndarray, information: np.ndarray) -> None:
    change = value - coefficients[column]
    coefficients[column] = value
    for other in range(len(residual)):
        residual[other] -= information[column, other] * change


@njit(cache=True, fastmath=True, error_model="numpy")
def _collapse(
    terms: np.ndarray,
    count: int,
    scale: np.ndarray,
    starts: np.ndarray,
    information: np.ndarray,
    coefficients: np.ndarray,
    residual: np.ndarray,
    columns: np.ndarray,
    factor: np.ndarray,
    pulled: np.ndarray,
) -> tuple[float, int]:
    """The log evidence for the first `count` of `terms`, their coefficients integrated out, and how many are in.

    It leaves those `columns`, the Cholesky `factor` of their precision with its diagonal inverted, and their
    pull solved against it.
    """
    row, evidence = 0, 0.0
    for position in range(count):
        term = terms[position]
        for column in range(starts[term], starts[term + 1] if scale[term] else 0):
            pull, columns[row] = residual[column], column
            for place in range(count):
                for other in range(starts[terms[place]], starts[terms[place] + 1]):
                    pull += information[column, other] * coefficients[other]
            left = information[column, column]
            for earlier in range(row):
                total = information[column, columns[earlier]]
                for k in range(earlier):
                    total -= factor[row, k] * factor[earlier, k]
                factor[row, earlier] = total = total * factor[earlier, earlier]
                pull, left = pull - total * pulled[earlier], left - total * total
            factor[row, row] = 1 / np.sqrt(max(left, 0.0) + PRECISIONS[scale[term] - 1])
            pulled[row] = pull * factor[row, row]
            evidence += 0.5 * pulled[row] ** 2 + np.log(factor[row, row]) - LOG_SCALES[scale[term] - 1]
            row += 1
    return evidence, row


@njit(cache=True, fastmath=True, error_model="numpy")
def _redraw(
    count: int,
    information: np.ndarray,
    coefficients: np.ndarray,
    residual: np.ndarray,
    columns: np.ndarray,
    factor: np.ndarray,
    pulled: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw the coefficients that `_collapse` last integrated out."""
    for row in range(count - 1, -1, -1):
        value = (pulled[row] + rng.standard_normal()) * factor[row, row]
        for k in range(row):
            pulled[k] -= factor[row, k] * value
        _assign(columns[row], value, coefficients, residual, information)


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _pick(weights: np.ndarray, uniform: float) -> int:
    """A state, from its log weights, which are overwritten."""
    top, total = weights[1], 0.0
    for state in range(2, STATES):
        top = max(top, weights[state])
    # Most terms are plainly out, and a bound on the slab's weight then settles it with one exponential.
    if top < weights[0] and uniform * (1 + (STATES - 1) * np.exp(top - weights[0])) < 1:
        return 0
    top = max(top, weights[0])
    for state in range(STATES):
        if weights[state] > top - 16:
            total += np.exp(weights[state] - top)
        weights[state] = total
    chosen = 0
    while chosen < STATES - 1 and weights[chosen] <= uniform * total:
        chosen += 1
    return chosen


@njit(cache=True, fastmath=True, error_model="numpy")
def run_chains(passes: int, quadratic: Quadratic, prior: Prior, state: State, rng: np.random.Generator) -> None:
    """Advance every chain in place. A pass draws each term and group, tries some swaps, and moves the kinds."""
    information, variance, log_volume, swaps = quadratic
    starts, kind, parents, children = prior.starts, prior.kind, prior.parents, prior.children
    terms, room = len(kind), max(MOST_JOINT, 2 * np.diff(starts).max())
    columns, factor, pulled = np.empty(room, np.int64), np.empty((room, room)), np.empty(room)
    tables, weights = np.empty((len(prior.odds), 3, STATES)), np.empty(STATES)
    idle_parents, chosen = np.empty(terms, np.int64), np.empty(max(terms, 2), np.int64)
    first_group = terms + int(np.ceil(SWAP_SHARE * len(swaps)))
    joint = first_group + len(children)
    moves = np.arange(joint + 2)
    for chain in range(len(state.scale)):
        coefficients, residual, scale = state.coefficients[chain], state.residual[chain], state.scale[chain]
        idle, odds, size = state.idle[chain], state.odds[chain], state.size[chain]
        for each in range(len(tables)):
            fill_table(tables, each, odds, size, prior)
        for term in range(terms):
            first, second = parents[term, 0], parents[term, 1]
            idle_parents[term] = (first >= 0) * idle[first] + (second >= 0) * idle[second]
        # Passes repeat one random order, whose reverse is as likely. That makes the whole run reversible,
        # which the correction to the exact likelihood needs.
        for place in range(len(moves)):
            pick = place + int(rng.random() * (len(moves) - place))
            moves[pick], moves[place] = moves[place], moves[pick]
        for step in range(passes * len(moves)):
            move = moves[step % len(moves)]
            if move < terms:
                # Most terms have one column, so the first is taken together with the prior.
                column, own, idlers = starts[move], kind[move], idle_parents[move]
                half_square = 0.5 * (residual[column] + information[column, column] * coefficients[column]) ** 2
                for each in range(STATES):
                    evidence = log_volume[move, each] + half_square * variance[column, each]
                    weights[each] = tables[own, idlers, each] + evidence
                for column in range(starts[move] + 1, starts[move + 1]):
                    half_square = 0.5 * (residual[column] + information[column, column] * coefficients[column]) ** 2
                    for each in range(STATES):
                        weights[each] += half_square * variance[column, each]
                new = _pick(weights, rng.random())
                for column in range(starts[move], starts[move + 1] if new or scale[move] else 0):
                    pull, spread = (
                        residual[column] + information[column, column] * coefficients[column],
                        variance[column, new],
                    )
                    _assign(
                        column,
                        spread * pull + np.sqrt(spread) * rng.standard_normal(),
                        coefficients,
                        residual,
                        information,
                    )
                scale[move] = new
            elif move < first_group:
                swap = int(rng.random() * len(swaps))
                a, b = swaps[swap, 0], swaps[swap, 1]
                if (scale[a] == 0) == (scale[b] == 0):
                    continue
                chosen[0], chosen[1], gain = a, b, 0.0
                for sign in (-1, 1):
                    evidence, count = _collapse(
                        chosen, 2, scale, starts, information, coefficients, residual, columns, factor, pulled
                    )
                    gain += sign * (
                        evidence
                        + tables[kind[a], idle_parents[a], scale[a]]
                        + tables[kind[b], idle_parents[b], scale[b]]
                    )
                    scale[a], scale[b] = scale[b], scale[a]
                if np.log(rng.random()) < gain:
                    leaving = a if scale[a] else b
                    scale[a], scale[b] = scale[b], scale[a]
                    for column in range(starts[leaving], starts[leaving + 1]):
                        _assign(column, 0.0, coefficients, residual, information)
                    _redraw(count, information, coefficients, residual, columns, factor, pulled, rng)
            elif move < joint:
                update_group(move - first_group, rng.random(), tables, idle_parents, scale, idle, kind, children)
            elif move > joint:
                update_kinds(tables, idle_parents, scale, odds, size, prior, rng)
            elif rng.random() < JOINT_SHARE:
                included = width = 0
                for term in range(terms):
                    if scale[term]:
                        chosen[included], included, width = term, included + 1, width + starts[term + 1] - starts[term]
                if width <= MOST_JOINT:
                    _collapse(
                        chosen, included, scale, starts, information, coefficients, residual, columns, factor, pulled
                    )
                    _redraw(width, information, coefficients, residual, columns, factor, pulled, rng)
