"""Training methods, one file each. Importing a file registers its method."""

from daformer_pl.methods import daformer, mic, staged, supervised

__all__ = ["daformer", "mic", "staged", "supervised"]
