"""Training methods, one file each. Importing a file registers its method."""

from daformer_pl.methods import daformer, mic, supervised

__all__ = ["daformer", "mic", "supervised"]
