"""R-hat and effective sample size, on ranks and split chains (Vehtari and others, 2021)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.draws import Draws

LEAST_DRAWS_IN_CHAIN = 8


def chain_diagnostics(values: Tensor, draws: Draws) -> dict[str, np.ndarray]:
    """The columns `r_hat` and `ess` for `values` [draws, quantities], if the draws are chains."""
    if draws.chains < 2:
        return {}
    if draws.imputations > 1:
        # Imputations differ by right, so each one's chains are judged about their own centre.
        runs = values.unflatten(0, (draws.imputations, -1))
        values = (runs - runs.median(1, keepdim=True).values).flatten(0, 1)
        draws = replace(draws, chains=draws.chains * draws.imputations)
    length = len(values) // draws.chains
    if length < LEAST_DRAWS_IN_CHAIN:
        return {name: np.full(values.shape[1], np.nan) for name in ("r_hat", "ess")}
    half = length // 2
    halves = values.T.reshape(-1, draws.chains, length)[..., -2 * half :].reshape(-1, 2 * draws.chains, half)
    scores = _normal_scores(halves)
    within = scores.var(-1).mean(-1)
    total = within * (half - 1) / half + scores.mean(-1).var(-1)
    spectrum = torch.fft.rfft(scores - scores.mean(-1, keepdim=True), 2 * half)
    autocovariance = torch.fft.irfft(spectrum.abs().square())[..., :half].mean(1) / (half - 1)
    correlation = 1 - (within[:, None] - autocovariance) / total[:, None]
    # Geyer's rule: add up pairs of lags while they stay positive and falling.
    pairs = correlation[:, : half // 2 * 2].unflatten(1, (-1, 2)).sum(-1).clamp(min=0).cummin(1).values
    count = 2 * draws.chains * half
    ess = count / (2 * pairs.sum(1) - 1).clamp(min=1 / np.log10(count))
    constant = total < 1e-20
    return {
        "r_hat": (total / within).sqrt().masked_fill(constant, 1).cpu().numpy(),
        "ess": ess.masked_fill(constant, count).cpu().numpy(),
    }


def _normal_scores(values: Tensor) -> Tensor:
    """Ties, such as the exact zeros of a term left out, share their mean rank."""
    flat = values.flatten(1).contiguous()
    ordered = flat.sort().values
    rank = (torch.searchsorted(ordered, flat) + torch.searchsorted(ordered, flat, right=True) + 1).double() / 2
    return torch.special.ndtri((rank - 0.375) / (flat.shape[1] + 0.25)).view_as(values)
