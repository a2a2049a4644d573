"""A softmax over many classes that spends little on the rare ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import taper

from ..._C import Tensor
from .. import functional as F
from .container import ModuleList, Sequential
from .linear import Linear
from .module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class AdaptiveLoss(NamedTuple):
    """The targets' log-probabilities, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes below the first cutoff are predicted directly, and the others within clusters."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        ends = [*cutoffs, n_classes]
        if len(ends) < 2 or any(low >= high for low, high in zip([0, *ends], ends)):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: needs rising cutoffs between 0 and {n_classes}, "
                f"got {list(cutoffs)}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, ends
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = ends[0], len(ends) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for i, (low, high) in enumerate(zip(ends, ends[1:]), 1):
            width = int(in_features // div_value**i)
            sizes = (in_features, width), (width, high - low)
            self.tail.append(Sequential(*(Linear(*pair, False, device, dtype) for pair in sizes)))

    def reset_parameters(self) -> None:
        """Draws the parameters again."""
        for layer in (self.head, *(layer for pair in self.tail for layer in pair)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveLoss:
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "AdaptiveLogSoftmaxWithLoss: needs [N, C] and [N], or [C] and [], got "
                f"{list(input_.shape)} and {list(target_.shape)}"
            )
        rows, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        # A target past the last class stays out of the head's range too, and gather refuses it.
        choice, output = (
            taper.where(target < self.n_classes, target, self.head_size),
            rows.new_zeros(rows.shape[0]),
        )
        for i, (low, high) in enumerate(zip(self.cutoffs, self.cutoffs[1:])):
            is_member = (target >= low) & (target < high)
            choice = taper.where(is_member, self.shortlist_size + i, choice)
            members = is_member.nonzero().squeeze(1)
            within = F.log_softmax(self.tail[i](rows[members]), 1)
            chosen = within.gather(1, target[members, None] - low).squeeze(1)
            output = output.index_add(0, members, chosen.to(output.dtype))
        output = output + F.log_softmax(self.head(rows), 1).gather(1, choice[:, None]).squeeze(1)
        return AdaptiveLoss(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        head = F.log_softmax(self.head(input), -1)
        clusters = head[..., self.shortlist_size :, None].unbind(-2)
        tails = [F.log_softmax(tail(input), -1) + part for tail, part in zip(self.tail, clusters)]
        return taper.cat([head[..., : self.shortlist_size], *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class."""
        return self.log_prob(input).argmax(-1)
