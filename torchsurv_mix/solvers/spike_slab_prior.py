"""The hierarchical prior on terms' scales, and the updates of what it learns."""

from typing import NamedTuple

import numpy as np
from numba import njit

SCALES = 0.03 * 1.8 ** np.arange(9)
LOG_SCALES = np.log(SCALES)
# State 0 is the spike. State s has the scale SCALES[s - 1].
STATES = len(SCALES) + 1
# The spreads of a term's log scale about its kind's, of that about the cohort's, and of that about the prior's.
TERM_SPREAD, KIND_SPREAD, COHORT_SPREAD = 0.3, 0.15, 0.4
# A light shoulder on the slab, this many times as wide, so that a very large effect is not shrunk.
SHOULDER, SHOULDER_WIDTH = 0.01, 4
# The slab is this whole power of its shoulder, which is cheaper than a second exponential.
NARROWING = SHOULDER_WIDTH**2
HEREDITY = 2.5
# Metropolis steps in one update of the kinds.
KIND_STEPS = 6


class Prior(NamedTuple):
    """Term j has the columns `starts[j]` to `starts[j + 1]`, a `kind`, and up to two `parents` among the groups.

    A group is active or idle, and `children` [groups, most] lists its terms. Both lists are padded with -1.
    A term's log odds of inclusion are its kind's, less `HEREDITY` for each idle parent. The kinds' log odds
    are `odds` plus `loadings` [kinds, sources] times standard normals: one of each kind's own, then a shared one.
    Their log scales are about `size`.
    """

    starts: np.ndarray
    kind: np.ndarray
    parents: np.ndarray
    children: np.ndarray
    odds: np.ndarray
    loadings: np.ndarray
    size: np.ndarray


def children_of(parents: np.ndarray, groups: int) -> np.ndarray:
    lists = [np.flatnonzero((parents == group).any(1)) for group in range(groups)]
    most = max(map(len, lists))
    return np.array([np.pad(terms, (0, most - len(terms)), constant_values=-1) for terms in lists])


@njit(cache=True, fastmath=True, error_model="numpy")
def fill_table(tables: np.ndarray, kind: int, odds: np.ndarray, size: np.ndarray, prior: Prior) -> None:
    """Write one kind's log prior into `tables` [kinds, idle parents, states], given the standard normals."""
    logit, total = prior.odds[kind], 0.0
    for source in range(len(odds)):
        logit += prior.loadings[kind, source] * odds[source]
    centre = prior.size[kind] + KIND_SPREAD * size[kind] + COHORT_SPREAD * size[-1]
    for state in range(1, STATES):
        wide = np.exp(-0.5 * ((LOG_SCALES[state - 1] - centre) / (TERM_SPREAD * SHOULDER_WIDTH)) ** 2)
        tables[kind, 2, state] = wide**NARROWING + SHOULDER * wide
        total += tables[kind, 2, state]
    for idle in range(3):
        tables[kind, idle, 0] = -np.log1p(np.exp(logit - HEREDITY * idle))
    for state in range(1, STATES):
        slab = np.log(tables[kind, 2, state] / total)
        for idle in range(3):
            tables[kind, idle, state] = tables[kind, idle, 0] + logit - HEREDITY * idle + slab


@njit(cache=True, fastmath=True, error_model="numpy")
def update_kinds(
    tables: np.ndarray,
    idle_parents: np.ndarray,
    scale: np.ndarray,
    odds: np.ndarray,
    size: np.ndarray,
    prior: Prior,
    rng: np.random.Generator,
) -> None:
    """Metropolis steps that leave the standard normals' prior unchanged, so only the terms' prior counts."""
    proposed, counts = tables.copy(), np.zeros(tables.shape)
    for term in range(len(scale)):
        counts[prior.kind[term], idle_parents[term], scale[term]] += 1
    for _ in range(KIND_STEPS):
        source, angle = int(rng.random() * len(odds)), rng.random() * 1.5
        before, gain = (odds[source], size[source]), 0.0
        odds[source] = np.cos(angle) * odds[source] + np.sin(angle) * rng.standard_normal()
        size[source] = np.cos(angle) * size[source] + np.sin(angle) * rng.standard_normal()
        kinds = range(source, source + 1) if source < len(tables) else range(len(tables))
        for kind in kinds:
            fill_table(proposed, kind, odds, size, prior)
            for idle in range(3):
                for state in range(STATES):
                    gain += counts[kind, idle, state] * (proposed[kind, idle, state] - tables[kind, idle, state])
        if np.log(rng.random()) < gain:
            for kind in kinds:
                for idle in range(3):
                    for state in range(STATES):
                        tables[kind, idle, state] = proposed[kind, idle, state]
        else:
            odds[source], size[source] = before


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def update_group(
    group: int,
    uniform: float,
    tables: np.ndarray,
    idle_parents: np.ndarray,
    scale: np.ndarray,
    idle: np.ndarray,
    kind: np.ndarray,
    children: np.ndarray,
) -> None:
    """Draw whether a group is idle. The share that are has a Beta(2, 2) prior, integrated out."""
    others = idle.sum() - idle[group]
    gain = np.log((2 + others) / (1 + len(idle) - others))
    for place in range(children.shape[1]):
        term = children[group, place]
        if term >= 0:
            rest = idle_parents[term] - idle[group]
            gain += tables[kind[term], rest + 1, scale[term]] - tables[kind[term], rest, scale[term]]
    change = (uniform * (1 + np.exp(-min(max(gain, -50.0), 50.0))) < 1) - idle[group]
    idle[group] += change
    for place in range(children.shape[1] if change else 0):
        if children[group, place] >= 0:
            idle_parents[children[group, place]] += change
