"""Tables of vectors."""

from typing import Any

from ..._C import Tensor
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import _Layer

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(_Layer):
    def _create_parameters(
        self, padding_idx: int | None, weight: Tensor | None, device: Any, dtype: Any
    ) -> None:
        name, rows = type(self).__name__, self.num_embeddings
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise AssertionError(f"{name}: padding_idx={padding_idx} is outside {rows} embeddings")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        shape = rows, self.embedding_dim
        if weight is None:
            self._add_parameter("weight", shape, device, dtype)
            self.reset_parameters()
        elif weight.shape == shape:
            self.weight = Parameter(weight, weight.is_floating_point() or weight.is_complex())
        else:
            raise AssertionError(
                f"{name}: needs a weight of shape {shape}, got {tuple(weight.shape)}"
            )

    def reset_parameters(self) -> None:
        """Draws the vectors again. The one for padding is zero."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    @classmethod
    def _from_weight(cls, embeddings: Tensor, freeze: bool, **settings: Any) -> Any:
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: needs a matrix, got {list(embeddings.shape)}")
        table = cls(*embeddings.shape, _weight=embeddings, **settings)
        return table.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}" + self._changed_settings(
            padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False
        )


class Embedding(_Table):
    """Looks up a vector for each index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim, sparse=sparse)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self._create_parameters(padding_idx, _weight, device, dtype)
        if _freeze:
            self.requires_grad_(False)

    def forward(self, input: Tensor) -> Tensor:
        norm = self.max_norm, self.norm_type
        return F.embedding(
            input, self.weight, self.padding_idx, *norm, self.scale_grad_by_freq, self.sparse
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        **settings: Any,
    ) -> Any:
        """A table on these vectors' memory. The other settings are the constructor's."""
        return cls._from_weight(embeddings, freeze, padding_idx=padding_idx, **settings)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the vectors of each bag of indices."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim, mode=mode)
        self.max_norm, self.norm_type, self.sparse = max_norm, norm_type, sparse
        self.scale_grad_by_freq, self.include_last_offset = scale_grad_by_freq, include_last_offset
        self._create_parameters(padding_idx, _weight, device, dtype)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        ends = self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *settings, per_sample_weights, *ends)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **settings: Any) -> Any:
        """A table on these vectors' memory. The other settings are the constructor's."""
        return cls._from_weight(embeddings, freeze, **settings)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
