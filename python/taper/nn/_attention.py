"""Multi-head attention as a function of its weights."""

import math
from typing import Any

import taper

from .._C import Tensor
from .._C import _nn_functional as F

_OP = "multi_head_attention_forward"


def _project(inputs: tuple[Tensor, ...], weights: Any, bias: Tensor | None) -> list[Tensor]:
    """The query, key and value, with one product if they come from one tensor and one weight."""
    if isinstance(weights, Tensor):
        if inputs[0] is inputs[1] is inputs[2]:
            return list(F.linear(inputs[0], weights, bias).chunk(3, -1))
        weights = weights.chunk(3)
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    return list(map(F.linear, inputs, weights, biases))


def _additive(mask: Tensor, name: str, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    if not any(mask.ndim == len(shape) and mask.shape == shape for shape in shapes):
        needed = " or ".join(str(list(shape)) for shape in shapes)
        raise RuntimeError(f"{_OP}: needs {name} of shape {needed}, got {list(mask.shape)}")
    if mask.dtype is taper.bool:
        return taper.where(mask, -math.inf, like.new_zeros(()))
    if not mask.is_floating_point():
        raise AssertionError(f"{_OP}: needs a bool or floating-point {name}, got {mask.dtype}")
    return mask.to(like.dtype)


def _merged_mask(
    attn_mask: Tensor | None, padding: Tensor | None, query: Tensor, sources: int
) -> Tensor | None:
    """What to add to scores of shape [N, H, L, S]."""
    batch, heads, targets, _ = query.shape
    mask = None
    if attn_mask is not None:
        shapes = [(targets, sources), (batch * heads, targets, sources)]
        mask = _additive(attn_mask, "attn_mask", shapes, query)
        mask = mask.unflatten(0, (batch, heads)) if mask.ndim == 3 else mask
    if padding is not None:
        padding = _additive(padding, "key_padding_mask", [(batch, sources)], query)[:, None, None]
        mask = padding if mask is None else mask + padding
    return mask


def _check_inputs(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, batch_axis: int
) -> None:
    if query.ndim not in (2, 3) or key.ndim != query.ndim or query.shape[-1] != width:
        fault = f"a 2-d or 3-d query of width {width}, and a key of that rank"
    elif key.shape[:-1] != value.shape[:-1] or (
        query.ndim == 3 and key.shape[batch_axis] != query.shape[batch_axis]
    ):
        fault = "one batch size, and a key and a value of one length"
    elif heads < 1 or width % heads:
        fault = f"a width that {heads} heads divide"
    else:
        return
    raise AssertionError(
        f"{_OP}: needs {fault}, got {[list(x.shape) for x in (query, key, value)]}"
    )


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Attention of [L, N, E] or [L, E] over [S, N, E] or [S, E], and perhaps its weights.

    True in a mask forbids a position. `is_causal` says that `attn_mask` is the causal mask, or
    without one asks for it.
    """
    is_single = query.ndim == 2
    _check_inputs(query, key, value, embed_dim_to_check, num_heads, 0 if batch_first else 1)
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{_OP}: needs both bias_k and bias_v, or neither")
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    weights = separate if use_separate_proj_weight else in_proj_weight

    def split_heads(x: Tensor) -> Tensor:
        x = x.unsqueeze(0) if x.ndim == 2 else x if batch_first else x.transpose(0, 1)
        return x.unflatten(2, (num_heads, embed_dim_to_check // num_heads)).transpose(1, 2)

    q, k, v = map(split_heads, _project((query, key, value), weights, in_proj_bias))
    k = k if static_k is None else static_k.unflatten(0, q.shape[:2])
    v = v if static_v is None else static_v.unflatten(0, q.shape[:2])
    extras = (
        [] if bias_k is None or bias_v is None else [(split_heads(bias_k), split_heads(bias_v))]
    )
    extras += [(k.new_zeros(()), v.new_zeros(()))] if add_zero_attn else []

    is_plainly_causal = is_causal and key_padding_mask is None and not need_weights and not extras
    if is_plainly_causal:
        attn_mask = None
    elif is_causal and attn_mask is None:
        attn_mask = q.new_ones(q.shape[2], k.shape[2], dtype=taper.bool).triu(1)
    if is_single and key_padding_mask is not None:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    mask = _merged_mask(attn_mask, key_padding_mask, q, k.shape[2])
    for extra in extras:
        k, v = (
            taper.cat([x, e.to(x.dtype).expand(*x.shape[:2], 1, x.shape[3])], 2)
            for x, e in zip((k, v), extra)
        )
        mask = None if mask is None else F.pad(mask, (0, 1))

    dropout_p, shown = dropout_p if training else 0.0, None
    if need_weights:
        scores = (q * q.shape[3] ** -0.5) @ k.mT
        shown = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
        mixed = shown @ v
        shown = shown.mean(1) if average_attn_weights else shown
        shown = shown.squeeze(0) if is_single else shown
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout_p, is_plainly_causal)
    mixed = mixed.transpose(1, 2) if batch_first or is_single else mixed.permute(2, 0, 1, 3)
    output = F.linear(mixed.flatten(2), out_proj_weight, out_proj_bias)
    return output.squeeze(0) if is_single else output, shown
