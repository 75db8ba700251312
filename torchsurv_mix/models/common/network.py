"""What the network models share: their options, start, penalty and training in chunks of draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor, nn

from ...data.draws import Kind, WeightMatrix
from ...data.sample import Sample
from ...layers.stacked_mlp import StackedMLP
from ...likelihoods.risk_sets import RiskSets
from ...options import ListOf, Number, Whole, option
from ...runtime import chunk_size, chunks
from ...solvers.linear_cox import LinearCox
from ...solvers.newton import invert, maximise
from .base import Model
from .linear_terms import check_identified

if TYPE_CHECKING:
    from ...solvers.stacked_training import Minibatch


@dataclass(frozen=True)
class Stack:
    """A chunk of draws: untrained networks, and their [draws, rows] training and stopping weights."""

    network: StackedMLP
    training: Tensor
    stopping: Tensor


@dataclass
class NetworkModel(Model):
    """A bag of networks. Each trains on resampled units and stops early on the units that it did not pick."""

    kind = "bag"
    default_draws = 50
    linear_draws: ClassVar[int] = 1000

    hidden: list[int] = option(
        [16], ListOf(Whole(1, 4096)), "hidden layer sizes; [] gives the linear model, solved exactly"
    )
    penalty: float = option(1.0, Number(0, 1e6), "strength of the group penalty on each input's weights")
    learning_rate: float = option(0.03, Number(1e-8, 10), "Adam's step size")
    epochs: int = option(200, Whole(1, 100_000), "the most passes over the data")
    patience: int = option(
        30, Whole(1, 100_000), "epochs without a better out-of-bag likelihood before a network stops"
    )
    batch_size: int = option(2048, Whole(1, 2**31), "the most rows in a minibatch")

    def __post_init__(self) -> None:
        if not self.hidden:
            unused = [item.name for item in fields(NetworkModel) if item.name != "hidden"]
            self.refuse_unused(unused, "without a hidden layer")

    def draws(self, asked: int | None) -> tuple[Kind, int]:
        if not self.hidden:
            return "bootstrap", self.linear_draws if asked is None else asked
        # A bag's estimate is its mean, so the point fit alone is a bag of one.
        return self.kind, self.default_draws if asked is None else max(asked, 1)

    def stacks(
        self, sample: Sample, sets: RiskSets, weights: WeightMatrix, channels: int, width: int
    ) -> Iterator[Stack]:
        """Networks that start from each draw's linear fit, so that stopping early leaves no confounding behind."""
        x, exposures = sample.x, sample.encoding.exposure_width
        check_identified(sample, sets, first=exposures)
        ridge = x.new_ones(x.shape[1])
        ridge[:exposures] = 50
        objective_for = partial(LinearCox, x, sets, "breslow", ridge.diag())
        objective = objective_for(sample.weight[None])
        full = maximise(objective, x.new_zeros(1, x.shape[1]), tolerance=1e-3).parameters
        inverse = invert(objective.information(full))
        elements = max(min(len(sample), self.batch_size) * (sum(self.hidden) + width), len(sample))
        for draws in chunks(len(weights), chunk_size(elements, sample.device, cpu_scale=64)):
            training, stopping = weights.training_and_stopping(draws)
            start = full.expand(len(training), -1)
            linear = maximise(objective_for(training), start, tolerance=1e-2, inverse=inverse).parameters
            network = StackedMLP.initial(linear, self.hidden, channels, weights.draws.seed, draws.start)
            yield Stack(network, training, stopping)

    def train(
        self, sample: Sample, trained: nn.Module, network: StackedMLP, minibatches: Sequence["Minibatch"]
    ) -> tuple[Tensor, Tensor]:
        """Train `trained`, which holds `network`. Returns each draw's best epoch and whether it is finite."""
        from ...solvers.stacked_training import Schedule, StackedTraining
        from ...solvers.trainer import train

        events = float(sample.weight @ sample.event.double())
        penalty = partial(_penalty, network, sample.encoding.exposure_width, self.penalty, events)
        module = StackedTraining(
            trained, minibatches, penalty, Schedule(self.epochs, self.patience, self.learning_rate)
        )
        train(module, self.epochs * len(minibatches), sample.device, "Training networks")
        return module.best_epoch, module.epoch_score.isfinite() & module.best_score.isfinite()


def _penalty(network: StackedMLP, exposures: int, strength: float, events: float) -> Tensor:
    first, *others = network.layers
    skip = network.skip.weight
    root = events**0.5
    groups = (first.weight.square().sum(1) + 1e-6).sqrt().sum(1) * 0.3 * root
    decay = sum(layer.weight.square().sum((1, 2)) for layer in others) * 0.1 * root
    linear = (skip[:, 0, :exposures].square() + 1e-4).sqrt().sum(1) * 0.3 * root
    varying = (skip[:, 1:].square().sum(1) + 1e-4).sqrt().sum(1) * 1.5 * root
    varying = varying + others[-1].weight[:, 1:].square().sum((1, 2)) * 2 * root
    return strength * (groups + decay + linear + varying)
