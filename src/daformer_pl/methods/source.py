"""The labelled crops as CBST, ProDA and CorDA train on them."""

from functools import partial

from daformer_pl.core.batch import Cropping, Needs
from daformer_pl.methods.base import ConfiguredMethod, MethodModule, StudentPass
from daformer_pl.methods.supervised import Supervised
from daformer_pl.uda.terms import Supervision
from daformer_pl.uda.views import source_view


class SourceStage(Supervised):
    """Its crops may have their own shape and scales, and its loss is a mean over the labelled pixels alone."""

    class Settings(Supervised.Settings):
        cropping: Cropping = Cropping()
        rare_class_sampling: bool = True

    settings: Settings

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, SourceStage.Settings)
        return Needs(
            cls.uses_target, cls.maps, cropping=settings.cropping, rare_class_sampling=settings.rare_class_sampling
        )

    @classmethod
    def baseline(cls, settings: MethodModule.Settings) -> ConfiguredMethod:
        return SourceStage.configured(**settings.model_dump(include=set(SourceStage.Settings.model_fields)))

    def supervision(self, name: str) -> Supervision:
        return Supervision(name, dice=self.settings.dice.weight, over_labelled=True)

    def passes(self) -> list[StudentPass]:
        view = partial(source_view, augment=self.settings.source_augmentation)
        return [StudentPass("source", view, [self.supervision("source")])]
