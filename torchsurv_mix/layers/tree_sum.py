"""A sum of trees as a score with one channel for each time bin."""

import torch
from torch import Tensor

from ..parts import EVERY_DRAW
from ..runtime import chunk_size, chunks
from .scores import Score
from .trees import InputBins, Trees, linear_term, pick


class TreeSum(Score):
    """`members` [draws, most] numbers each draw's trees, and `values` has an entry a leaf.

    A member counts from the first of its `spans` [draws, most, 2] up to the second. Padding has an empty span.
    `slopes` [draws, features] add straight lines in the last features.
    """

    costly = True

    bins: InputBins
    trees: Trees
    values: Tensor
    members: Tensor
    spans: Tensor
    slopes: Tensor
    channels: int

    def __init__(
        self,
        bins: InputBins,
        trees: Trees,
        values: Tensor,
        members: Tensor,
        spans: Tensor,
        slopes: Tensor,
        channels: int,
    ) -> None:
        super().__init__(
            bins=bins, trees=trees, values=values, members=members, spans=spans, slopes=slopes, channels=channels
        )

    def forward(self, x: Tensor, draws: slice = EVERY_DRAW) -> Tensor:
        codes, members, spans = self.bins(x), self.members[draws], self.spans[draws]
        # Row k of the table is one from channel k on.
        onward = self.values.new_ones(self.channels + 1, self.channels).triu_()
        sums = self.values.new_empty(len(members), self.channels, len(x))
        size = chunk_size(members.shape[1] * (len(x) + self.channels), x.device, cpu_scale=4)
        for some in chunks(len(members), max(size, 16)):
            values = pick(self.values, self.trees.leaves(codes, members[some])).view(*members[some].shape, -1)
            first, end = spans[some].int().unbind(-1)
            torch.bmm(pick(onward, first).sub_(pick(onward, end)).mT, values, out=sums[some])
        return sums.add_(linear_term(self.slopes[draws], x).float()[:, None])
