"""HRDA (Hoyer et al., ECCV 2022): a learnt, per-class choice between wide context and fine detail."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.batch import Head, Prediction
from daformer_pl.core.tensors import resize, window_starts
from daformer_pl.models.decoders import create_decoder, encode_and_decode
from daformer_pl.models.encoders import Encoder

DETAIL_LOSS_WEIGHT = 0.1
BOX_STEP = 8

Box = tuple[slice, slice]


class ScaleFusion(nn.Module):
    """fused = up((1 − a)·context) + up(a)·detail, where the attention a is predicted from the context's features."""

    def __init__(self, encoder: Encoder, classes: int, detail: int, dropout: float) -> None:
        super().__init__()
        self.detail = detail
        self.attention = create_decoder("segformer_256", encoder, classes, None, dropout)

    def draw_box(self, height: int, width: int) -> Box:
        def span(length: int) -> slice:
            start = BOX_STEP * int(torch.randint(max((length - self.detail + 1) // BOX_STEP, 1), ()))
            return slice(start, min(start + self.detail, length))

        return span(height), span(width)

    def training_pass(self, encoder: nn.Module, decoder: nn.Module, images: Tensor) -> Prediction:
        """One random detail window for the batch; outside it the context decides alone."""
        view, features, context, attention = self._context(encoder, decoder, images)
        box = self.draw_box(*images.shape[-2:])
        detail = _logits(encoder, decoder, images[..., box[0], box[1]])
        inside = _place(torch.ones_like(detail[:1, :1]), box, images, context.shape[-2:])
        fused = _fuse(context, _place(detail, box, images, _doubled(context)), attention * inside)
        return Prediction([Head(fused, 1 - DETAIL_LOSS_WEIGHT), Head(detail, DETAIL_LOSS_WEIGHT, box)], features, view)

    def infer(self, encoder: nn.Module, decoder: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        """Half-overlapping detail windows over the whole image."""
        _, features, context, attention = self._context(encoder, decoder, images)
        rows, columns = (
            [
                slice(start, min(start + self.detail, side))
                for start in window_starts(side, self.detail, self.detail // 2)
            ]
            for side in images.shape[-2:]
        )
        boxes = [(row, column) for row in rows for column in columns]
        windows = [images[..., row, column] for row, column in boxes]
        # A teacher's BatchNorm takes its statistics over all windows; otherwise one at a time saves memory.
        batches = [torch.cat(windows)] if any(module.training for module in decoder.modules()) else windows
        details = torch.cat([_logits(encoder, decoder, batch) for batch in batches])
        total, count = context.new_zeros(()), context.new_zeros(())
        for index, box in enumerate(boxes):
            detail = details[index * images.shape[0] : (index + 1) * images.shape[0]]
            total = total + _place(detail, box, images, _doubled(context))
            count = count + _place(torch.ones_like(detail[:1, :1]), box, images, _doubled(context))
        return _fuse(context, total / count, attention), features

    def _context(self, encoder: nn.Module, decoder: nn.Module, images: Tensor) -> tuple[Tensor, ...]:
        view = resize(images, tuple(max(side // 2, 32) for side in images.shape[-2:]))
        features, (logits, *_) = encode_and_decode(encoder, decoder, view)
        return view, features[-1], logits, resize(self.attention(features)[0].float(), logits.shape[-2:]).sigmoid()


def _logits(encoder: nn.Module, decoder: nn.Module, images: Tensor) -> Tensor:
    return encode_and_decode(encoder, decoder, images)[1][0]


def _doubled(maps: Tensor) -> tuple[int, int]:
    return 2 * maps.shape[-2], 2 * maps.shape[-1]


def _place(maps: Tensor, box: Box, images: Tensor, size: tuple[int, ...]) -> Tensor:
    """`maps`, which cover `box` of `images`, on zeros of `size` that cover all of them."""
    (top, bottom), (left, right) = (
        (span.start * cells // pixels, span.stop * cells // pixels)
        for span, cells, pixels in zip(box, size, images.shape[-2:], strict=True)
    )
    return F.pad(resize(maps, (bottom - top, right - left)), (left, size[1] - right, top, size[0] - bottom))


def _fuse(context: Tensor, detail: Tensor, attention: Tensor) -> Tensor:
    size = detail.shape[-2:]
    return resize((1 - attention) * context, size) + resize(attention, size) * detail
