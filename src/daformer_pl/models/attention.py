"""Softmax attention, by the fastest route for the device."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SCORES_PER_THREAD = 1 << 19  # at a time, so that they stay in the cache
LARGEST_TOTAL = 2.0**64  # of a row's odds; gradients that are divided by it must not underflow
KEPT_TOKENS = 384  # with more, the odds are recomputed for the backward pass, so that memory stays linear

Block = tuple[slice, slice]


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`scaled_dot_product_attention` of B×heads×tokens×C tensors."""
    # Without AMX, the fused CPU kernel runs bf16 at the speed of fp32.
    if query.is_cpu and query.dtype == value.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
        return attend_in_blocks(query, key, value)
    return F.scaled_dot_product_attention(query, key, value)


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    heads = (each.flatten(0, 1).contiguous() for each in (query, key, value))
    return _InBlocks.apply(*heads).unflatten(0, query.shape[:2])


def _blocks(query: Tensor, key: Tensor) -> Iterator[Block]:
    """A head for each thread: several where they are small, and else some of its queries."""
    heads, queries, keys = len(query), query.shape[1], key.shape[1]
    rows = max(SCORES_PER_THREAD // keys, 128)
    together = torch.get_num_threads() * max(rows // queries, 1)
    rows = math.ceil(queries / math.ceil(queries / rows))
    for head in range(0, heads, together):
        for row in range(0, queries, rows):
            yield slice(head, head + together), slice(row, row + rows)


def _odds(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """The numerators and the denominator of the softmax, for keys that give scores in bits.

    With centred keys a row's scores average 0, so they cannot all underflow, and seldom need their maximum taken off.
    """
    odds = (query @ key.mT).exp2_()
    total = odds.sum(-1, keepdim=True)
    if total.max().item() > LARGEST_TOTAL:
        scores = query @ key.mT
        odds = scores.sub_(scores.amax(-1, keepdim=True)).exp2_()
        total = odds.sum(-1, keepdim=True)
    return odds, total


class _InBlocks(torch.autograd.Function):
    """Plain matrix products on heads×tokens×C tensors."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # The softmax ignores the keys' mean. With it, DINOv2's scores reach the hundreds, which bf16 rounds coarsely.
        to_bits = 1 / math.log(2) / math.sqrt(key.shape[-1])
        key = torch.add(key.mean(1, keepdim=True) * -to_bits, key, alpha=to_bits)
        result, kept = torch.empty_like(query), []
        for heads, rows in _blocks(query, key):
            odds, total = _odds(query[heads, rows], key[heads])
            torch.div(odds @ value[heads], total, out=result[heads, rows])
            if any(ctx.needs_input_grad) and max(query.shape[1], key.shape[1]) <= KEPT_TOKENS:
                kept += [odds, total]
        ctx.save_for_backward(query, key, value, result, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value, result, *kept = ctx.saved_tensors
        scale = 1 / math.sqrt(query.shape[-1])
        for_query, for_key, for_value = map(torch.empty_like, (query, key, value))
        for index, (heads, rows) in enumerate(_blocks(query, key)):
            odds, total = kept[2 * index : 2 * index + 2] or _odds(query[heads, rows], key[heads])
            per_odds = (gradient[heads, rows] / total).contiguous()
            expected = (per_odds * result[heads, rows]).sum(-1, keepdim=True)
            for_scores = (per_odds @ value[heads].mT).sub_(expected).mul_(odds)
            so_far = int(rows.start > 0)
            for_query[heads, rows].baddbmm_(for_scores, key[heads], beta=0, alpha=math.log(2))
            for_key[heads].baddbmm_(for_scores.mT, query[heads, rows], beta=so_far, alpha=scale)
            for_value[heads].baddbmm_(odds.mT, per_odds, beta=so_far)
        return for_query, for_key, for_value
