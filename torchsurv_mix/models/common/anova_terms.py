"""The terms of the sparse additive hazard, and their priors."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data.sample import Sample
from ...errors import InputError
from ...layers.kernel_basis import ROUGH, SHAPES, SMOOTH, STEPS, column_bases
from ...layers.term_basis import AdditiveScore, TermBasis, TermScore
from ...runtime import chunk_size, chunks
from ...solvers.spike_slab_prior import Prior, children_of
from .terms import feature_of, features_of

MOST_COLUMNS = 7000
# With more pairs than this, each has one basis function in place of three.
MOST_FULL_PAIRS = 450
# With more curved columns than this, they have no shapes.
MOST_SHAPED = 60
TIME_FUNCTIONS = 2
# Where each sort of an input's atoms starts.
ONE, ITSELF, FIRST_SMOOTH = 0, 1, 2
FIRST_ROUGH = FIRST_SMOOTH + SMOOTH
FIRST_SHAPE = FIRST_ROUGH + ROUGH
FIRST_STEP = FIRST_SHAPE + SHAPES
FIRST_FACTOR = FIRST_STEP + STEPS
# Weights within a term: of an indicator, whose step counts as two deviations; of the straight line that
# comes with an exposure's curve, since most curves also slope; and of a product's second factor.
INDICATOR, SLOPE, BEND = 2.0, 1.5, 0.6

Atom = tuple[int, int]


class Kind(NamedTuple):
    """The prior log odds of inclusion; their spread, alone and shared with other kinds; and the median scale."""

    odds: float
    own_spread: float
    shared_spread: float
    size: float


# The shared spread lets a cohort that shows one departure from linearity expect more, and the reverse.
KINDS = {
    "linear": Kind(0.8, 1.0, 0.0, 0.175),
    "smooth": Kind(-2.0, 1.0, 3.0, 0.15),
    "rough": Kind(-4.0, 1.0, 2.5, 0.17),
    "shape": Kind(-3.0, 0.8, 2.8, 0.24),
    "step": Kind(-4.6, 1.0, 2.8, 0.24),
    "time_varying": Kind(-1.7, 1.5, 2.0, 0.17),
    "pair": Kind(-3.7, 1.0, 1.5, 0.19),
    "joint_linear": Kind(-0.2, 0.0, 0.0, 0.11),
    "joint_smooth": Kind(-3.2, 0.0, 1.5, 0.15),
    "joint_shape": Kind(-4.0, 0.0, 1.5, 0.27),
    "joint_time_varying": Kind(-1.5, 0.0, 1.5, 0.1),
    "covariate": Kind(0.0, 1.0, 0.0, 0.15),
}
# A shape is one more way to be a gentle or a sharp curve, and is reported as that.
REPORTED_AS = {"shape": "smooth", "step": "rough", "joint_shape": "joint_smooth"}


class Column(NamedTuple):
    """An atom of one input, perhaps times an atom of another, in one time channel."""

    left: Atom
    right: Atom | None = None
    channel: int = 0
    weight: float = 1.0


def _columns(source: int, first: int, count: int) -> list[Column]:
    return [Column((source, atom)) for atom in range(first, first + count)]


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
            *(term for name in smooth for term in self._curves(name, len(smooth) <= MOST_SHAPED)),
            *map(self._time_varying, exposures if time_varying is None else time_varying),
            *(self._pair(first, second, len(pairs) <= MOST_FULL_PAIRS) for first, second in pairs),
        ]
        projection = torch.eye(sample.x.shape[1], device=sample.device, dtype=sample.x.dtype)
        if direction is not None:
            sums = self._add_joint_terms(sample, direction, curved=bool(smooth), changing=time_varying is None)
            projection = torch.cat([projection, *sums])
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

    def _curves(self, name: str, shaped: bool) -> list[Term]:
        """The two GPs and, for an exposure, the shapes: each fits a common curve with a single coefficient."""
        feature = feature_of(self.encoding, "smooth", name)
        exposure = feature < self.encoding.exposure_width
        slope = [Column((feature, ITSELF), weight=SLOPE)] * exposure
        terms = [
            self._term("smooth", [name], _columns(feature, FIRST_SMOOTH, SMOOTH) + slope),
            self._term("rough", [name], _columns(feature, FIRST_ROUGH, ROUGH)),
        ]
        if exposure and shaped:
            terms += [self._term("shape", [name], [column]) for column in _columns(feature, FIRST_SHAPE, SHAPES)]
            terms += [self._term("step", [name], [column]) for column in _columns(feature, FIRST_STEP, STEPS)]
        return terms

    def _time_varying(self, name: str) -> Term:
        leading, second = self._factors("time_varying", name)
        # The constant channel is among them, since an effect that changes seldom averages zero.
        channels = range(TIME_FUNCTIONS + 1)
        columns = [Column(atom, None, channel, weight) for (atom, weight), channel in product(leading, channels)]
        return self._term("time_varying", [name], columns + [Column(atom, None, 1, BEND) for atom in second])

    def _pair(self, first: str, second: str, full: bool) -> Term:
        (left, left_bend), (right, right_bend) = self._factors("pairs", first), self._factors("pairs", second)
        columns = [Column(a, b, 0, u * v) for (a, u), (b, v) in product(left, right)]
        if full:
            bends = [*product(left_bend, right), *product(right_bend, left)]
            columns += [Column(bend, atom, 0, BEND * weight) for bend, (atom, weight) in bends]
        return self._term("pair", [first, second], columns)

    def _add_joint_terms(self, sample: Sample, direction: Tensor, curved: bool, changing: bool) -> list[Tensor]:
        """Add terms in the mean of the continuous exposures and in their weighted sum. Returns those inputs."""
        predictors = [self.encoding.predictors[owner] for owner in self.encoding.owners]
        equal = sample.x.new_tensor([predictor.exposure and predictor.continuous for predictor in predictors])
        if equal.sum() < 2:
            return []
        first, sums = sample.x.shape[1], torch.stack([equal, equal * direction])
        self.terms.append(Term("mean of exposures", "joint_linear", (), [Column((first, ITSELF))]))
        for source, name in enumerate(("mean of exposures", "weighted sum") if curved else (), first):
            self.terms.append(Term(name, "joint_smooth", (), _columns(source, FIRST_SMOOTH, SMOOTH)))
        # Shapes slope. The weighted sum has none, because its slope was fitted to these data.
        for column in _columns(first, FIRST_SHAPE, SHAPES) if curved else ():
            self.terms.append(Term("mean of exposures", "joint_shape", (), [column]))
        if changing:
            columns = [Column((first + 1, ITSELF), None, channel) for channel in range(1, TIME_FUNCTIONS + 1)]
            self.terms.append(Term("weighted sum", "joint_time_varying", (), columns))
        # The floor is for exposures that are shares of a constant total.
        return [sums / (sample.x @ sums.T).std(0).maximum(0.1 * sums.norm(dim=1)).clamp(min=1e-12)[:, None]]

    def values(self, x: Tensor) -> Tensor:
        """[columns, rows]. A chunk of rows at a time, since all the inputs' atoms take more room than the columns."""
        values = x.new_empty(len(self.channel), len(x))
        for rows in chunks(len(x), chunk_size(len(values), x.device, cpu_scale=8)):
            values[:, rows] = self.basis(self.basis.projection @ x[rows].T)
        return values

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

    def inclusion(self, included: np.ndarray) -> pd.DataFrame:
        """From `included` [draws, terms]: the chance that an exposure has any term, and each kind of term."""
        lines: dict[tuple[str, str], list[int]] = {(exposure.name, "any"): [] for exposure in self.encoding.exposures}
        for index, term in sorted(enumerate(self.terms), key=lambda pair: list(KINDS).index(pair[1].kind)):
            lines.setdefault((term.name, REPORTED_AS.get(term.kind, term.kind)), []).append(index)
            for parent in term.parents:
                lines.get((self.encoding.predictors[parent].name, "any"), []).append(index)
        chances = [(*line, included[:, terms].any(1).mean()) for line, terms in lines.items()]
        return pd.DataFrame(chances, columns=["term", "kind", "probability"])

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
