"""Watching self-training without target labels."""

import logging
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from daformer_pl.batch import TRUSTED
from daformer_pl.lightning.monitor import is_due, log_values
from daformer_pl.lightning.ranks import gather

log = logging.getLogger(__name__)

WINDOWS, SHORTEST_WINDOW = 20, 50  # per run; in steps
SETTLING_WINDOWS = 2  # an untrained teacher's shares mean nothing
VANISHING = 0.25  # of the class's earlier share
NEGLIGIBLE = 1e-4
STATE_KEY = "pseudo_label_health"


def vanishing(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From windows × classes shares: which classes are vanishing, and the highest level that each once held."""
    settled = shares[SETTLING_WINDOWS:]
    if len(settled) < 4:
        return np.zeros(shares.shape[1], bool), shares[-1]
    held = np.minimum(settled[:-1], settled[1:]).max(0)
    return (held > NEGLIGIBLE) & (settled[-2:].max(0) < VANISHING * held), held


class PseudoLabelHealth(pl.Callback):
    """Logs each class's share of the pseudo-labels and its mean confidence, and warns when one is vanishing."""

    def __init__(self) -> None:
        self.shares: list[list[float]] = []
        self.warned: list[str] = []
        self.totals: Any = None  # pixels and summed confidence, per class

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        totals = gather(None if self.totals is None else self.totals.cpu())
        checkpoint[STATE_KEY] = {"shares": self.shares, "warned": self.warned, "totals": totals}

    def on_load_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        state = checkpoint[STATE_KEY]
        self.shares, self.warned = state["shares"], state["warned"]
        self.totals = dict(enumerate(state["totals"])).get(trainer.global_rank)

    def on_train_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        inputs, names = outputs["inputs"], pl_module.labels.names
        maps = inputs.pseudo.labels, inputs.pseudo.confidence, inputs.target.regions
        labels, confidence, regions = (each[:, ::4, ::4].flatten() for each in maps)
        counted = (regions == TRUSTED).float()
        totals = counted.new_zeros(2, len(names)).index_add_(1, labels, torch.stack([counted, counted * confidence]))
        self.totals = totals if self.totals is None else totals + self.totals.to(totals.device)
        if not is_due(trainer, pl_module, max(SHORTEST_WINDOW, pl_module.schedule.steps // WINDOWS)):
            return

        pixels, confidences = np.sum(gather(self.totals.cpu().numpy()), axis=0, dtype=float)
        self.totals = None
        self.shares.append((pixels / max(pixels.sum(), 1)).tolist())
        source = getattr(trainer.datamodule, "source_shares", [None] * len(names))  # type: ignore[attr-defined]
        lost, held = vanishing(np.array(self.shares))
        values: dict[str, float | None] = {}
        for index, name in enumerate(names):
            share = self.shares[-1][index]
            values[f"pseudo_share/{name}"], values[f"source_share/{name}"] = share, source[index]
            values[f"pseudo_confidence/{name}"] = confidences[index] / pixels[index] if pixels[index] else None
            values[f"vanishing/{name}"] = 1.0 if lost[index] else None
            if lost[index] and name not in self.warned:
                self.warned.append(name)
                log.warning(
                    f"The class {name!r} is vanishing from the pseudo-labels: {share:.3%} of the target's pixels at "
                    f"step {trainer.global_step}, down from {held[index]:.3%}. Look at the run's pictures; if the "
                    "target does show it, label a few target images (data.labelled_target)."
                )
        log_values(trainer, values)
