"""The terms of the sparse additive hazard, and their priors."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.sample import Sample
from ...errors import InputError
from ...layers.kernel_basis import ROUGH, SMOOTH, column_bases
from ...layers.term_basis import AdditiveScore, TermBasis, TermScore
from ...solvers.spike_slab_prior import Prior, children_of
from .terms import feature_of, features_of

MOST_COLUMNS = 7000
# With more pairs than this, each has one basis function in place of three.
MOST_FULL_PAIRS = 450
TIME_FUNCTIONS = 2
# Where each sort of an input's atoms starts.
ONE, ITSELF, FIRST_SMOOTH = 0, 1, 2
FIRST_ROUGH, FIRST_FACTOR = FIRST_SMOOTH + SMOOTH, FIRST_SMOOTH + SMOOTH + ROUGH
# Weights within a term: of an indicator, whose step counts as two deviations; of the straight line that
# comes with an exposure's curve, since most curves also slope; and of a product's second factor.
INDICATOR, SLOPE, BEND = 2.0, 1.5, 0.5

Atom = tuple[int, int]


class Kind(NamedTuple):
    """The prior log odds of inclusion; their spread, alone and shared with other kinds; and the median scale."""

    odds: float
    own_spread: float
    shared_spread: float
    size: float


# The shared spread lets a cohort that shows one departure from linearity expect more, and the reverse.
KINDS = {
    "linear": Kind(0.7, 1.0, 0.0, 0.18),
    "smooth": Kind(-0.5, 1.0, 2.5, 0.17),
    "rough": Kind(-2.5, 1.0, 2.5, 0.17),
    "time_varying": Kind(-1.5, 1.5, 2.5, 0.17),
    "pair": Kind(-3.5, 1.0, 1.5, 0.2),
    "joint_linear": Kind(0.0, 0.0, 0.0, 0.1),
    "joint_smooth": Kind(-3.0, 0.0, 1.5, 0.15),
    "covariate": Kind(0.0, 1.0, 0.0, 0.15),
}


class Column(NamedTuple):
    """An atom of one input, perhaps times an atom of another, in one time channel."""

    left: Atom
    right: Atom | None = None
    channel: int = 0
    weight: float = 1.0


@dataclass(frozen=True)
class Term:
    """`parents` are the positions of the predictors that it involves."""

    name: str
    kind: str
    parents: tuple[int, ...]
    columns: list[Column]


class AnovaTerms:
    """Every column of the model: the covariates' straight lines, which are always in, and then the terms'."""

    def __init__(
        self,
        sample: Sample,
        direction: Tensor | None,
        smooth: list[str] | None,
        pairs: list[list[str]] | None,
        time_varying: list[str] | None,
    ) -> None:
        """`direction` weights the exposures' features in the joint terms, and without it there are none."""
        self.encoding = encoding = sample.encoding
        self.position = {predictor.name: index for index, predictor in enumerate(encoding.predictors)}
        exposures = [exposure.name for exposure in encoding.exposures]
        if smooth is None:
            smooth = [predictor.name for predictor in encoding.predictors if predictor.continuous]
        pairs = [list(pair) for pair in combinations(exposures, 2)] if pairs is None else pairs
        self.terms = [
            *map(self._linear, exposures),
            *(self._curve(kind, name) for kind in ("smooth", "rough") for name in smooth),
            *map(self._time_varying, exposures if time_varying is None else time_varying),
            *(self._pair(first, second, len(pairs) <= MOST_FULL_PAIRS) for first, second in pairs),
        ]
        projection = torch.eye(sample.x.shape[1], device=sample.device, dtype=sample.x.dtype)
        if direction is not None:
            projection = torch.cat([projection, *self._add_joint_terms(sample, direction, curved=bool(smooth))])
        columns = [Column((feature, ITSELF)) for feature in range(encoding.exposure_width, sample.x.shape[1])]
        self.fixed = len(columns)
        columns += [column for term in self.terms for column in term.columns]
        refuse_too_many(len(columns))
        knots, tables = column_bases(projection @ sample.x.T)
        both = [(column.left, column.right or (column.left[0], ONE)) for column in columns]
        inputs, atoms = torch.tensor(both, device=sample.device).permute(2, 1, 0)
        weights = sample.x.new_tensor([column.weight for column in columns])
        self.basis = TermBasis(projection, knots, tables, inputs * (FIRST_SMOOTH + tables.shape[2]) + atoms, weights)
        self.channel = inputs.new_tensor([column.channel for column in columns])
        self.on_covariates = (projection[:, encoding.exposure_width :] != 0).any(1)[inputs].any(0)

    def _factors(self, option: str, name: str) -> tuple[list[tuple[Atom, float]], list[Atom]]:
        """A predictor's leading factors with their weights and, if it is continuous, its second factor."""
        features = features_of(self.encoding, option, name)
        if self.encoding.predictors[self.position[name]].continuous:
            return [((features[0], FIRST_FACTOR), 1.0)], [(features[0], FIRST_FACTOR + 1)]
        return [((feature, ITSELF), INDICATOR) for feature in features], []

    def _term(self, kind: str, names: list[str], columns: list[Column]) -> Term:
        return Term(" x ".join(names), kind, tuple(self.position[name] for name in names), columns)

    def _linear(self, name: str) -> Term:
        leading = self._factors("exposures", name)[0]
        return self._term("linear", [name], [Column((atom[0], ITSELF), weight=weight) for atom, weight in leading])

    def _curve(self, kind: str, name: str) -> Term:
        feature = feature_of(self.encoding, "smooth", name)
        atoms = range(FIRST_SMOOTH, FIRST_ROUGH) if kind == "smooth" else range(FIRST_ROUGH, FIRST_FACTOR)
        slope = [Column((feature, ITSELF), weight=SLOPE)] * (feature < self.encoding.exposure_width)
        return self._term(kind, [name], [Column((feature, atom)) for atom in atoms] + slope)

    def _time_varying(self, name: str) -> Term:
        leading, second = self._factors("time_varying", name)
        channels = range(1, TIME_FUNCTIONS + 1)
        columns = [Column(atom, None, channel, weight) for (atom, weight), channel in product(leading, channels)]
        return self._term("time_varying", [name], columns + [Column(atom, None, 1, BEND) for atom in second])

    def _pair(self, first: str, second: str, full: bool) -> Term:
        (left, left_bend), (right, right_bend) = self._factors("pairs", first), self._factors("pairs", second)
        columns = [Column(a, b, 0, u * v) for (a, u), (b, v) in product(left, right)]
        if full:
            bends = [*product(left_bend, right), *product(right_bend, left)]
            columns += [Column(bend, atom, 0, BEND * weight) for bend, (atom, weight) in bends]
        return self._term("pair", [first, second], columns)

    def _add_joint_terms(self, sample: Sample, direction: Tensor, curved: bool) -> list[Tensor]:
        """Add terms in the mean of the continuous exposures and in their weighted sum. Returns those inputs."""
        predictors = [self.encoding.predictors[owner] for owner in self.encoding.owners]
        equal = sample.x.new_tensor([predictor.exposure and predictor.continuous for predictor in predictors])
        if equal.sum() < 2:
            return []
        first, sums = sample.x.shape[1], torch.stack([equal, equal * direction])
        self.terms.append(Term("mean of exposures", "joint_linear", (), [Column((first, ITSELF))]))
        for source, name in enumerate(("mean of exposures", "weighted sum") if curved else (), first):
            columns = [Column((source, atom)) for atom in range(FIRST_SMOOTH, FIRST_ROUGH)]
            self.terms.append(Term(name, "joint_smooth", (), columns))
        # The floor is for exposures that are shares of a constant total.
        return [sums / (sample.x @ sums.T).std(0).maximum(0.1 * sums.norm(dim=1)).clamp(min=1e-12)[:, None]]

    def prior(self) -> Prior:
        exposures, kinds = len(self.encoding.exposures), []
        parents = np.full((len(self.terms), 2), -1)
        for index, term in enumerate(self.terms):
            own = [parent for parent in term.parents if parent < exposures]
            parents[index, : len(own)] = own
            on_covariates = term.parents and not own and term.kind != "rough"
            kinds.append(list(KINDS).index("covariate" if on_covariates else term.kind))
        starts = np.cumsum([0, *(len(term.columns) for term in self.terms)])
        odds, own_spread, shared_spread, size = np.array(list(KINDS.values())).T.copy()
        loadings = np.column_stack([np.diag(own_spread), shared_spread])
        return Prior(starts, np.array(kinds), parents, children_of(parents, exposures), odds, loadings, np.log(size))

    def score(self, coefficients: Tensor, means: Tensor) -> AdditiveScore:
        """The score of `coefficients` [draws, columns], which belong to columns centred on `means`."""
        parts, used, coefficients = [], coefficients.any(0), coefficients.float()
        for channel, on_covariates in product(range(TIME_FUNCTIONS + 1), (False, True)):
            columns = (used & (self.channel == channel) & (self.on_covariates == on_covariates)).nonzero()[:, 0]
            if len(columns):
                parts.append(TermScore(self.basis.part(columns), coefficients[:, columns], channel))
        offset = means.new_zeros(len(coefficients), TIME_FUNCTIONS + 1).index_add_(
            1, self.channel, -coefficients * means
        )
        exposures = len(self.encoding.exposures)
        mixed = any(min(term.parents) < exposures <= max(term.parents) for term in self.terms if term.parents)
        return AdditiveScore(parts, offset, mixed)


def refuse_too_many(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"The terms need {columns:,} columns or more, and the limit is {MOST_COLUMNS:,}. List fewer in 'pairs', "
            "'smooth' and 'time_varying' ([] for none), or use model 'coxnet'."
        )
