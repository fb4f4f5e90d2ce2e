"""Watching self-training without target labels."""

import logging
from statistics import fmean
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from daformer_pl.core.batch import TRUSTED
from daformer_pl.core.collectives import gather
from daformer_pl.lightning.base import ours

log = logging.getLogger(__name__)

WINDOWS, SHORTEST_WINDOW = 20, 50  # per run; in steps
TRAINED = 0.75  # a mean confidence that no untrained teacher has at the first step
FEWEST_WINDOWS = 5
LARGE, NEGLIGIBLE = 0.05, 1e-4  # shares of the pixels
FALL, LARGE_FALL = 0.25, 0.4  # of a class's earlier share; a large class's varies less by chance
MISSING = 0.1  # of a class's share of the source
CONFIDENT = 0.1  # a q that a teacher which has learnt anything exceeds
STATE_KEY = "pseudo_label_health"


def fallen(shares: np.ndarray, began_trained: bool) -> dict[int, str]:
    """From windows × classes shares: the classes that have stayed far below a level that they held, with figures."""
    if len(shares) < FEWEST_WINDOWS:
        return {}
    # An untrained teacher's first shares mean nothing. A trained one's are the best record of what there is to lose.
    held, now = np.minimum(shares[1:-1], shares[2:]).max(0), shares[-2:].max(0)
    held = np.maximum(held, shares[0]) if began_trained else held
    lost = (held > NEGLIGIBLE) & (now < held * np.where(held > LARGE, LARGE_FALL, FALL))
    return {
        int(index): f"{now[index]:.3%} of the pixels, down from {held[index]:.3%}" for index in np.flatnonzero(lost)
    }


def missing(shares: np.ndarray, source: np.ndarray) -> dict[int, str]:
    """The classes that a whole run's last quarter all but lacks: one that is lost while being learnt shows no fall."""
    if len(shares) < FEWEST_WINDOWS:
        return {}
    late = shares[len(shares) * 3 // 4 :].mean(0)
    return {
        int(index): f"{late[index]:.3%} of the pixels, against {source[index]:.3%} of the source's"
        for index in np.flatnonzero((source > NEGLIGIBLE) & (late < MISSING * source))
    }


class PseudoLabelHealth(pl.Callback):
    """Logs each class's share of the pseudo-labels and its mean confidence, and warns when one is vanishing."""

    def __init__(self) -> None:
        self.shares: list[list[float]] = []
        self.warned: list[str] = []
        self.began_trained = self.was_confident = False
        self.totals: torch.Tensor | None = None  # pixels and summed confidence, per class

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        totals = gather(None if self.totals is None else self.totals.cpu())
        checkpoint[STATE_KEY] = {
            "shares": self.shares,
            "warned": self.warned,
            "totals": totals,
            "began_trained": self.began_trained,
            "was_confident": self.was_confident,
        }

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not (state := checkpoint.get(STATE_KEY)):  # a baseline's, in format 1
            return
        self.shares, self.warned = state["shares"], state["warned"]
        self.began_trained = state.get("began_trained", False)  # not in checkpoints before release 0.3.0
        self.was_confident = state.get("was_confident", False)  # nor this before 0.5.0
        self.totals = dict(enumerate(state["totals"])).get(trainer.global_rank)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: object) -> None:
        module = ours(pl_module)
        inputs, names = module.latest.inputs, module.labels.names
        if inputs.pseudo is None or inputs.target is None:
            return
        if trainer.global_step == 1:
            self.began_trained = fmean(gather(float(inputs.pseudo.confidence.mean()))) > TRAINED
        maps = inputs.pseudo.labels, inputs.pseudo.confidence, inputs.target.regions
        labels, confidence, regions = (each[:, ::4, ::4].flatten() for each in maps)
        counted = (regions == TRUSTED).float()
        totals = counted.new_zeros(2, len(names)).index_add_(1, labels, torch.stack([counted, counted * confidence]))
        self.totals = totals if self.totals is None else totals + self.totals.to(totals.device)
        if not module.is_due(max(SHORTEST_WINDOW, module.schedule.steps // WINDOWS)):
            return

        pixels, confidences = np.sum(gather(self.totals.cpu().numpy()), axis=0, dtype=float)
        self.totals = None
        self.shares.append((pixels / max(pixels.sum(), 1)).tolist())
        source = module.source_shares
        lost = fallen(np.array(self.shares), self.began_trained)
        if source is not None and trainer.global_step >= module.schedule.steps:
            lost = missing(np.array(self.shares), np.array(source)) | lost
        values: dict[str, float | None] = {}
        self.was_confident |= fmean(gather(float(inputs.pseudo.confident_share))) > CONFIDENT
        if trainer.global_step >= module.schedule.steps and not self.was_confident:
            values["unconfident"] = 1.0
            log.warning(
                "The teacher never became confident on the target, so self-training had little or nothing sound to "
                "teach. Train for longer, or label a few target images (data.labelled_target)."
            )
        for index, name in enumerate(names):
            values[f"pseudo_share/{name}"] = self.shares[-1][index]
            values[f"source_share/{name}"] = None if source is None else source[index]
            values[f"pseudo_confidence/{name}"] = confidences[index] / pixels[index] if pixels[index] else None
            values[f"vanishing/{name}"] = 1.0 if index in lost else None
            if index in lost and name not in self.warned:
                self.warned.append(name)
                log.warning(
                    f"The class {name!r} is vanishing from the pseudo-labels at step {module.run_step}: "
                    f"{lost[index]}. That is right if the target hardly shows it. Otherwise look at the run's "
                    "pictures, and train for longer or label a few target images (data.labelled_target)."
                )
        module.log_values(values)
