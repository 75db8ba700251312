"""Low-rank bases of one-column Gaussian processes, from GPyTorch kernels, and common dose-response shapes."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

KNOTS = 49
MOST_ROWS = 100_000
# How many functions of each sort a column's table holds, in this order.
SMOOTH, ROUGH, SHAPES, STEPS, FACTORS = 4, 8, 13, 6, 2
# The kernels act this far from a column's own scale towards its normal scores, so that a skewed column's
# crowded end can bend and its sparse end cannot run away.
WARP = 0.6


def _covariance(points: Tensor, length_scale: float, straight: float, rough: bool = False) -> Tensor:
    """A squared-exponential kernel, or a Matern 3/2 if `rough`, plus `straight` times a linear one."""
    import gpytorch

    with torch.device(points.device):
        kernel = (gpytorch.kernels.MaternKernel(1.5) if rough else gpytorch.kernels.RBFKernel()).double()
    kernel.lengthscale = points.new_tensor(length_scale)
    column = points[..., None]
    return kernel.forward(column, column).detach() + straight * column * column.mT


def _leading_functions(covariance: Tensor, mass: Tensor, removed: Tensor, count: int) -> Tensor:
    """[..., points, count]: the main functions of a process, once the span of `removed` is projected out.

    They are orthogonal under `mass` and keep their shares of the variance, which add up to one.
    """
    weighted = removed.mT * mass
    residual = torch.eye(len(mass), device=mass.device) - removed @ torch.linalg.pinv(weighted @ removed) @ weighted
    root = mass.sqrt()
    values, vectors = torch.linalg.eigh(root[:, None] * (residual @ covariance @ residual.mT) * root)
    values, vectors = values.flip(-1)[..., :count], vectors.flip(-1)[..., :count]
    values = values * (values > 1e-10)
    shares = values / values.sum(-1, keepdim=True).clamp(min=1e-12)
    functions = vectors / root[:, None] * shares.sqrt()[..., None, :]
    # An eigenvector's sign is arbitrary, and would otherwise differ between devices and units.
    tilt = torch.linspace(0, 3, len(mass), device=mass.device, dtype=mass.dtype).exp() * mass
    return functions * torch.where(tilt @ functions < 0, -1.0, 1.0)[..., None, :]


def _standardised(functions: Tensor, mass: Tensor) -> Tensor:
    """`functions` [..., points], with zero mean and unit variance under `mass`."""
    centred = functions - (functions @ mass)[..., None]
    return centred / (centred.square() @ mass).sqrt().clamp(min=1e-6)[..., None]


def _shapes(points: Tensor, mass: Tensor) -> Tensor:
    """[inputs, points, functions]: a parabola; bumps, late rises, plateaus and S-curves; and then steps."""
    points = points[:, None]
    shifted = points - points.new_tensor([-0.7, 0, 0.7])[:, None]
    steps = points - torch.linspace(-1, 1, STEPS, device=points.device, dtype=points.dtype)[:, None]
    bumps = (-shifted.square() / 1.5).exp()
    shapes = [points.square(), bumps, softplus(5 * shifted), softplus(-5 * shifted), (1.5 * shifted).tanh()]
    return _standardised(torch.cat([*shapes, (6 * steps).tanh()], 1), mass).mT


def column_bases(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Knots [inputs, knots] and tables [inputs, knots, functions], for standardised `inputs` [inputs, rows].

    No function has a constant part, and the smooth and rough ones have no straight part.
    Products are made of the factors.
    """
    scores = torch.linspace(-3, 3, KNOTS, device=inputs.device, dtype=inputs.dtype)
    ordered = inputs[:, :: -(-inputs.shape[1] // MOST_ROWS)].sort().values
    place = torch.special.ndtr(scores) * (ordered.shape[1] - 1)
    knots = torch.lerp(ordered[:, place.long()], ordered[:, place.ceil().long()], place.frac()).contiguous()
    mass = (-scores.square() / 2).softmax(0)
    tied = ((knots[:, :, None] - knots[:, None]).abs() < 1e-9) * mass
    warped = _standardised(WARP * (tied @ scores) / tied.sum(-1) + (1 - WARP) * knots.clamp(-5, 5), mass)
    line = torch.stack([torch.ones_like(knots), knots], -1)
    tables = [
        _leading_functions(_covariance(warped, 2.0, straight=1.0), mass, line, SMOOTH),
        _leading_functions(_covariance(warped, 0.8, straight=0.0, rough=True), mass, line, ROUGH),
        _shapes(warped, mass),
        _leading_functions(_covariance(warped, 1.5, straight=0.1), mass, line[..., :1], FACTORS),
    ]
    return knots, torch.cat(tables, -1)


def time_functions(positions: Tensor, count: int) -> Tensor:
    """[1 + count, bins]: a constant, then the main functions of a process over the bins' normal scores."""
    scores, constant = torch.special.ndtri((0.98 * positions + 1) / 2), torch.ones_like(positions)
    bounds = torch.cat([-constant[:1], (positions[1:] + positions[:-1]) / 2, constant[:1]])
    mass = (bounds.diff() / 2).clamp(min=1e-4)
    functions = _leading_functions(_covariance(scores, 2.0, straight=0.3), mass, constant[:, None], count).T
    return torch.cat([constant[None], functions, positions.new_zeros(count - len(functions), len(positions))])
