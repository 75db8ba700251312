"""Bagged networks on the Cox partial likelihood."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..data.draws import WeightMatrix, minibatch_rows
from ..data.sample import Sample
from ..layers.proportional import BaselineBuilder
from ..layers.stacked_mlp import StackedMLP
from ..likelihoods.cox import CoxLikelihood
from ..likelihoods.risk_sets import RiskSets, take
from ..runtime import chunk_size, chunks
from .common.base import Fitted
from .common.network import NetworkModel
from .cox import Cox, ties_option


def _minibatch(
    network: StackedMLP, x: Tensor, training: CoxLikelihood, stopping: CoxLikelihood
) -> tuple[Tensor, Tensor]:
    score = network(x)[:, 0]
    return training.differentiable(score), stopping(score.detach().double()).value


@dataclass
class NeuralCox(NetworkModel):
    """A minibatch's risk sets are its own rows. The baseline hazard comes from all rows."""

    ties: str = ties_option()

    def fit(self, sample: Sample, weights: WeightMatrix) -> Fitted:
        if not self.hidden:
            return Cox(ties=self.ties).fit(sample, weights)
        sets = RiskSets(sample)
        batches = [
            (rows, sample.x[rows].float(), RiskSets(sample[rows]))
            for rows in minibatch_rows(sample, self.batch_size, weights.draws.seed)
        ]
        baseline = BaselineBuilder(sample, sets)
        networks, outcomes = [], []
        for stack in self.stacks(sample, sets, weights, channels=1, width=8):
            network = stack.network
            minibatches = [
                partial(
                    _minibatch,
                    network,
                    x,
                    *(CoxLikelihood(within, take(each, rows), self.ties) for each in (stack.training, stack.stopping)),
                )
                for rows, x, within in batches
            ]
            outcomes.append(self.train(sample, network, network, minibatches))
            networks.append(network)
            size = chunk_size(len(sample) * network.width, sample.device, cpu_scale=16)
            for draws in chunks(len(stack.training), size):
                likelihood = CoxLikelihood(sets, stack.training[draws], self.ties)
                state = likelihood(network(sample.x, draws)[:, 0].double())
                baseline.add(likelihood.increments(state), state.shift)
        epochs, finite = map(torch.cat, zip(*outcomes, strict=True))
        return Fitted(
            baseline.hazards(StackedMLP.joined(networks)), finite, [], {"median_best_epoch": int(epochs.median())}
        )


MODEL = NeuralCox
