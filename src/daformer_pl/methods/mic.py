"""MIC (Hoyer et al., CVPR 2023): DAFormer's student must also match the pseudo-labels with most of the crop hidden."""

from functools import partial

from pydantic import PositiveInt

from daformer_pl.core.options import Options, Share, Weight
from daformer_pl.methods.base import StudentPass, register_method
from daformer_pl.methods.daformer import DAFormer
from daformer_pl.uda.terms import Supervision
from daformer_pl.uda.views import masked_view


class MaskedConsistency(Options):
    """A `weight` above 0 turns DAFormer into MIC. Where MIC is chosen by name, 0 stands for its paper's 1."""

    weight: Weight = 0.0
    block: PositiveInt = 64
    ratio: Share = 0.7


@register_method("mic")
class MIC(DAFormer):
    class Settings(DAFormer.Settings):
        masked_consistency: MaskedConsistency = MaskedConsistency()

    settings: Settings

    def passes(self) -> list[StudentPass]:
        masking = self.settings.masked_consistency
        view = partial(masked_view, augment=self.settings.augmentation, block=masking.block, ratio=masking.ratio)
        masked = StudentPass("masked", view, [Supervision("masked", weight=masking.weight or 1.0)])
        return [*super().passes(), masked] if self.labeller else super().passes()
