"""The partial likelihood of a linear score, as an objective for the Newton solver."""

from torch import Tensor

from ..likelihoods.cox import CoxLikelihood, CoxState
from ..likelihoods.risk_sets import RiskSets


class LinearCox:
    """log L(x b) - b' P b / 2. The `penalty` P is [features, features], or none."""

    def __init__(self, x: Tensor, sets: RiskSets, ties: str, penalty: Tensor | None, weights: Tensor) -> None:
        self.x, self.penalty = x, penalty
        self.likelihood = CoxLikelihood(sets, weights, ties)
        self._last: tuple[Tensor, CoxState] | None = None
        self._information: tuple[CoxState, Tensor] | None = None

    def state(self, coefficients: Tensor) -> CoxState:
        if self._last is None or not self._last[0].equal(coefficients):
            self._last = coefficients, self.likelihood(coefficients @ self.x.T)
        return self._last[1]

    def __call__(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state(parameters)
        gradient = self.likelihood.gradient(state) @ self.x
        if self.penalty is None:
            return state.value, gradient
        pull = parameters @ self.penalty
        return state.value - 0.5 * (pull * parameters).sum(-1), gradient - pull

    def information(self, parameters: Tensor) -> Tensor:
        state = self.state(parameters)
        if self._information is None or self._information[0] is not state:
            self._information = state, self.likelihood.information(state, self.x)
        information = self._information[1].clone()
        return information if self.penalty is None else information + self.penalty
