"""A sparse variational Gaussian process hazard over time and exposures."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.bins import bin_edges, bin_positions
from ..data.draws import WeightMatrix, minibatch_rows, normal
from ..data.landmarks import landmarks, median_distance
from ..data.sample import Sample
from ..layers.binned import BinnedHazards, time_basis
from ..layers.kernels import KernelScore, ard_kernel
from ..likelihoods.piecewise import PiecewiseLikelihood
from ..likelihoods.risk_sets import RiskSets
from ..options import Number, Whole, option
from ..solvers.linear_piecewise import LinearPiecewise
from .common.base import Fitted, Model, bins_option
from .common.linear_terms import check_identified

# A normal prior with a standard deviation of 5 for each standardised covariate: flat, yet proper.
COVARIATE_PRECISION = 0.04


@dataclass
class GaussianProcess(Model):
    """The kernel is learned on minibatches; the posterior given the kernel is then solved on all rows.

    Covariates are linear. They and the baseline are part of that posterior, so the draws carry their error.
    """

    kind = "posterior"

    inducing: int | None = option(
        None, Whole(2, 2000), "inducing points; by default 32 to 256, by the number of exposures"
    )
    steps: int = option(60, Whole(1, 100_000), "minibatch steps that learn the kernel")
    batch_size: int = option(4096, Whole(1, 2**31), "the most rows in a minibatch")
    learning_rate: float = option(0.25, Number(1e-8, 10), "Adam's first step size for the kernel's log scales")
    bins: int | list[float] | None = bins_option()
    time_degree: int = option(1, Whole(0, 10), "degree of the polynomial by which effects change over the bins")

    def fit(self, sample: Sample, weights: WeightMatrix) -> Fitted:
        width, seed = sample.encoding.exposure_width, weights.draws.seed
        check_identified(sample, RiskSets(sample), first=width)
        edges = bin_edges(sample, self.bins)
        basis = time_basis(bin_positions(edges, sample), self.time_degree + 1)
        likelihood = PiecewiseLikelihood(sample, edges)
        exposures = sample.x[:, :width]
        inducing = landmarks(exposures, self.inducing or min(256, 32 + 4 * width), seed)
        curved, linear_scale = self._learn_kernel(likelihood, edges, basis, inducing, seed)

        values, vectors = torch.linalg.eigh(ard_kernel(inducing, inducing, *curved))
        whitening = vectors * (values.clamp(min=0) + 1e-8 * values[:, -1:]).rsqrt()[:, None]
        whitened = ard_kernel(inducing, exposures, *curved).mT @ whitening
        whitened -= whitened.mean(1, keepdim=True)
        features = [torch.cat([whitened[c], exposures if c else sample.x], 1) for c in range(len(basis))]
        precision = [torch.cat([torch.ones_like(values[0]), scale**-2]) for scale in linear_scale]
        precision.insert(1, values.new_full((sample.x.shape[1] - width,), COVARIATE_PRECISION))
        objective = LinearPiecewise(likelihood, features, basis, torch.cat(precision))
        mean, covariance, converged = objective.posterior(torch.zeros_like(objective.precision)[None])

        information = objective.information(mean)[0] - objective.precision.diag()
        noise = objective.gradient_noise(mean, information, weights)
        noise += normal(seed, 3, noise.shape, sample.device) * objective.precision.sqrt()
        draws = mean + (noise - noise.mean(0) * (len(noise) > 1)) @ covariance

        blocks = draws.split(objective.widths, 1)
        points = len(inducing)
        kernel_weights = torch.stack(
            [block[:, :points] @ matrix.T for block, matrix in zip(blocks, whitening, strict=True)], 1
        )
        linear = draws.new_zeros(len(draws), len(basis), sample.x.shape[1])
        for channel, block in enumerate(blocks):
            linear[:, channel, : block.shape[1] - points] = block[:, points:]
        score = KernelScore(inducing, *curved, kernel_weights, linear)
        # The features were centred for the fit and the score is not, so the baseline takes up the difference.
        centre = (kernel_weights * ard_kernel(inducing, exposures, *curved).mean(-1)).sum(-1) @ basis
        baseline = objective.baseline_draws(draws, weights) - centre[:, None]
        return Fitted(
            BinnedHazards(edges, baseline, score, basis, "log"),
            warnings=[] if converged else ["The Gaussian process posterior did not converge."],
            statistics={"bins": len(edges) - 1, "inducing_points": points},
        )

    def _learn_kernel(
        self, likelihood: PiecewiseLikelihood, edges: Tensor, basis: Tensor, inducing: Tensor, seed: int
    ) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
        """The parameters of `ard_kernel`, and the linear kernel's scales."""
        from ..solvers.trainer import train
        from ..solvers.variational_gp import HazardKernel, HazardProcess, VariationalHazard

        sample, width = likelihood.sample, inducing.shape[1]
        precision = sample.x.new_full(sample.x.shape[1:], COVARIATE_PRECISION)
        precision[:width] = 1.0
        linear = LinearPiecewise(likelihood, [sample.x], basis[:1], precision)
        slopes = linear.posterior(torch.zeros_like(precision)[None], rounds=1)[0][0, width:]
        minibatches = [
            PiecewiseLikelihood(sample[rows], edges) for rows in minibatch_rows(sample, self.batch_size, seed)
        ]
        with torch.device(sample.device):
            kernel = HazardKernel(median_distance(sample.x[:, :width]), width, len(basis), inducing)
            process = HazardProcess(inducing, kernel).double()
        module = VariationalHazard(process, slopes, basis, minibatches, self.learning_rate, self.steps)
        train(module, self.steps, sample.device, "Learning the kernel")
        return kernel.requires_grad_(False).curved(), kernel.logs["linear"].exp()


MODEL = GaussianProcess
