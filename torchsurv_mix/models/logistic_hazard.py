"""Discrete-time hazards: bagged networks or, with no hidden layer, pooled logistic regression."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..data.bins import bin_edges, bin_positions
from ..data.draws import WeightMatrix, minibatch_rows
from ..data.sample import Sample
from ..layers.binned import BinnedHazards, time_basis
from ..layers.scores import LinearScore
from ..layers.stacked_mlp import StackedMLP
from ..likelihoods.discrete import DiscreteLikelihood
from ..likelihoods.risk_sets import RiskSets, by_row, take
from ..runtime import chunk_size, chunks, progress
from ..solvers.newton import invert, maximise, refit, unobserved
from ..solvers.pooled_logistic import PooledLogistic, check_intercepts, crude_intercepts
from ..solvers.sandwich import gradient_covariance
from .common.base import Fitted, bins_option, partial_bins_option, time_degree_option
from .common.linear_terms import check_identified, coefficient_table, divergence_warnings
from .common.network import NetworkModel


class _Logits(torch.nn.Module):
    """The trained tensors: the networks, and their intercepts [draws, bins, strata]."""

    intercepts: Tensor

    def __init__(self, network: StackedMLP, intercepts: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("intercepts", intercepts)

    def minibatch(
        self, basis: Tensor, batch: Sample, likelihood: DiscreteLikelihood, training: Tensor, stopping: Tensor
    ) -> tuple[Tensor, Tensor]:
        score = self.network(batch.x)
        intercepts = by_row(self.intercepts, batch.stratum)
        with torch.no_grad():
            value, slope = likelihood(torch.baddbmm(intercepts, basis.T.expand(len(score), -1, -1), score))
            slope *= training[:, None]
            on_score, on_intercepts = basis @ slope, slope.sum_to_size(intercepts.shape)
        # Only this sum's gradient is used, and it is the likelihood's.
        surrogate = (score * on_score).sum((1, 2)) + (intercepts * on_intercepts).sum((1, 2))
        return surrogate, (value * stopping).sum(-1)


@dataclass
class LogisticHazard(NetworkModel):
    linear_draws = 400

    bins: int | list[float] | None = bins_option()
    partial_bins: str = partial_bins_option()
    time_degree: int = time_degree_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            self.refuse_unused(["time_degree"], "without a hidden layer")

    def fit(self, sample: Sample, weights: WeightMatrix) -> Fitted:
        edges = bin_edges(sample, self.bins)
        likelihood = DiscreteLikelihood(sample, edges, self.partial_bins)
        fitted = (self._fit_networks if self.hidden else self._fit_pooled)(sample, weights, edges, likelihood)
        fitted.statistics["bins"] = len(edges) - 1
        return fitted

    def _fit_networks(self, sample: Sample, weights: WeightMatrix, edges: Tensor, whole: DiscreteLikelihood) -> Fitted:
        basis = time_basis(bin_positions(edges, sample), self.time_degree + 1)
        batches = [
            (rows, sample[rows], whole.rows(rows, torch.float32))
            for rows in minibatch_rows(sample, self.batch_size, weights.draws.seed)
        ]
        trained, outcomes = [], []
        for stack in self.stacks(sample, RiskSets(sample), weights, channels=len(basis), width=len(edges)):
            start = stack.network.skip.weight[:, 0].double() @ sample.x.T
            logits = _Logits(stack.network, crude_intercepts(sample, whole, stack.training, start).float())
            minibatches = [
                partial(
                    logits.minibatch,
                    basis.float(),
                    batch,
                    likelihood,
                    *(take(each, rows).float() for each in (stack.training, stack.stopping)),
                )
                for rows, batch, likelihood in batches
            ]
            outcomes.append(self.train(sample, logits, stack.network, minibatches))
            trained.append(logits)
        epochs, finite = map(torch.cat, zip(*outcomes, strict=True))
        baseline = torch.cat([logits.intercepts for logits in trained]).mT
        hazards = BinnedHazards(
            edges, baseline, StackedMLP.joined([logits.network for logits in trained]), basis, "logit"
        )
        return Fitted(hazards, finite, [], {"median_best_epoch": int(epochs.median())})

    def _fit_pooled(
        self, sample: Sample, weights: WeightMatrix, edges: Tensor, likelihood: DiscreteLikelihood
    ) -> Fitted:
        check_identified(sample, RiskSets(sample))
        check_intercepts(sample, len(edges) - 1)
        features, weight = sample.x.shape[1], sample.weight[None]
        objective_for = partial(PooledLogistic, sample, likelihood)
        objective = objective_for(weight)
        intercepts = crude_intercepts(sample, likelihood, weight, torch.zeros_like(weight)).flatten(1)
        full = maximise(objective, torch.cat([weight.new_zeros(1, features), intercepts], 1))
        inverse = invert(objective.information(full.parameters))
        diverging = full.unsettled[0, :features]

        parameters, converged = [full.parameters], [~diverging.any()[None]]
        elements = max(likelihood.share.numel(), inverse.numel())
        for draws in progress(
            chunks(len(weights), chunk_size(elements, sample.device, cpu_scale=4), 1), "Fitting replicates"
        ):
            chunk = weights[draws]
            solution = refit(objective_for, chunk, full.parameters, inverse, elements)
            parameters.append(solution.parameters)
            converged.append(~((solution.unsettled[:, :features] | unobserved(sample, chunk)) & ~diverging).any(-1))

        covariance = inverse[0, :features, :features]
        if not sample.design.simple:
            covariance = gradient_covariance(objective.coefficient_influence(full.parameters, inverse[0]), sample)
        coefficients, intercepts = objective.split(torch.cat(parameters))
        return Fitted(
            BinnedHazards(edges, intercepts.mT, LinearScore(coefficients), torch.ones_like(edges[None, 1:]), "logit"),
            torch.cat(converged),
            divergence_warnings(sample.encoding, diverging),
            {
                "log_likelihood": float(likelihood(objective.logits(full.parameters))[0] @ sample.weight)
                * sample.design.mean_weight
            },
            {"coefficients": coefficient_table(sample.encoding, coefficients[0], covariance, diverging)},
        )


MODEL = LogisticHazard
