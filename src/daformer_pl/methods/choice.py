"""From a method's name and the `loss` settings to the method."""

from collections.abc import Iterable, Mapping

from daformer_pl.core.errors import UserError
from daformer_pl.methods.base import METHODS, ConfiguredMethod, MethodModule
from daformer_pl.methods.daformer import DAFormer
from daformer_pl.methods.mic import MIC
from daformer_pl.methods.supervised import Dice, Supervised


class Method(MIC.Settings):
    """DAFormer's settings, with the paper's values. It is MIC if `masked_consistency` has a weight."""

    @staticmethod
    def supervised(dice: Dice | None = None) -> ConfiguredMethod:
        """The source-only and oracle baselines."""
        return Supervised.configured(dice=dice or Dice())


MethodChoice = str | type[MethodModule] | Method | ConfiguredMethod


def _other_methods_keys(kind: type[MethodModule]) -> set[str]:
    keys = {key for each in METHODS.values() for key in each.Settings.model_fields}
    return keys - kind.Settings.model_fields.keys() - Method.model_fields.keys()


def require_own_keys(name: str, keys: Iterable[str]) -> None:
    """Of the `loss` keys that a user gave themselves, which they cannot have meant to be ignored."""
    if foreign := sorted(_other_methods_keys(METHODS.named(name)).intersection(keys)):
        owners = " or ".join(each for each, kind in METHODS.items() if foreign[0] in kind.Settings.model_fields)
        raise UserError(f"loss.{foreign[0]}: there is no such setting in method={name}. It belongs to {owners}.")


def configure(choice: MethodChoice, loss: Mapping[str, object] | None = None) -> ConfiguredMethod:
    """The method reads its own keys of `loss`. Presets also hold other methods'; any other key is a mistake."""
    if isinstance(choice, ConfiguredMethod):
        return choice
    if isinstance(choice, Method):
        return configure(DAFormer, dict(choice))
    kind, loss = METHODS.named(choice) if isinstance(choice, str) else choice, loss or {}
    if not (isinstance(kind, type) and issubclass(kind, MethodModule)):
        raise UserError(f"A method is a name, a `Method` or a subclass of `MethodModule`, but got {choice!r}.")
    own = {key: value for key, value in loss.items() if key in kind.Settings.model_fields}
    known = own.keys() | _other_methods_keys(kind)
    others = Method.parse({key: value for key, value in loss.items() if key not in known}, "loss")
    if kind is DAFormer and others.masked_consistency.weight:
        return configure(MIC, loss)
    if others.masked_consistency.weight and kind is not Supervised and not issubclass(kind, MIC):
        raise UserError(f"The method {kind.__name__} has no masked pass. Set loss.masked_consistency.weight=0.")
    return kind.configured(**own)
