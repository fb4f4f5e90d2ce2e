"""Training methods, one file each. Importing a file registers its method."""

from daformer_pl.methods import cbst, corda, daformer, distillation, mic, proda, source_free, staged, supervised

__all__ = ["cbst", "corda", "daformer", "distillation", "mic", "proda", "source_free", "staged", "supervised"]
