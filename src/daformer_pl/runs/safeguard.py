"""A run compares its adapted model with the one that it adapted, and delivers the safer."""

import json
import logging
import shutil
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch

from daformer_pl.core.files import atomic_write
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.inference.checkpoint import load_model
from daformer_pl.inference.comparison import MARGIN, Comparison, Entrant, compare_models
from daformer_pl.inference.predictor import Predictor
from daformer_pl.lightning.datamodule import DomainDataModule
from daformer_pl.lightning.module import DAFormerModule
from daformer_pl.methods.source_free import SourceFree
from daformer_pl.models.segmentor import Segmentor
from daformer_pl.reporting.comparison_page import PAGE, RESULT, write_comparison

log = logging.getLogger(__name__)

SOURCE, STARTING, ADAPTED = "source-trained", "starting", "adapted"
WINDOWS = 32
HARM = 2.0  # points by which the source-trained model leads; self-training flatters the other
HARM_DESPITE_LABELS = 6.0  # those of the target hold self-training, and the evidence has misjudged by 2.5 there
WORTH_REPLACING = 1.0  # points by which the adapted model must lead a finished one, having had no labels to hold it
DRIFT = 0.18  # the mean log ratio of the classes' shares: a lone foreground that grows by over a third
SMALL_SHARE = 0.005


class SafeModel(NamedTuple):
    name: str
    path: Path
    network: Segmentor
    scale: float  # of its file


def safe_model(path: Path, module: DAFormerModule) -> SafeModel:
    """A source-free run has its own copy, since the file is not the run's and may have changed."""
    network, card, _ = load_model(path)
    if isinstance(module.method, SourceFree):
        return SafeModel(STARTING, path, cast(Segmentor, module.method.start.network), card.preprocessing.scale)
    return SafeModel(SOURCE, path, network, card.preprocessing.scale)


def decide(comparison: Comparison, has_target_labels: bool = False) -> tuple[str, str]:
    """Which of [safe, adapted] to deliver, and why."""
    (safe, _), lead, shares = comparison.names, comparison.lead(1, 0), comparison.shares
    if lead <= -(HARM_DESPITE_LABELS if has_target_labels else HARM):
        return safe, "adaptation seems to have harmed it: the evidence without labels is worse for the adapted one"
    if has_target_labels:
        return ADAPTED, "it has learnt from labels of the target, and nothing shows that it came to serious harm"
    if safe == STARTING and lead < WORTH_REPLACING:
        return safe, "nothing shows that adaptation improved it"
    drift = np.abs(np.diff(np.log(shares[:, shares.max(0) > SMALL_SHARE] + SMALL_SHARE / 10), axis=0)).mean()
    if lead < MARGIN and drift > DRIFT:
        return safe, "adaptation changed the classes' shares a great deal, with little evidence that this is right"
    if doubt := comparison.doubt(1, 0):
        return ADAPTED, f"nothing shows that adaptation harmed. It is not sure to have helped either: {doubt}"
    return ADAPTED, "all the evidence without labels says that adaptation helped"


def defend(
    folder: RunFolder, safe: SafeModel, stage: Path, module: DAFormerModule, data: DomainDataModule, device: str
) -> bool:
    """Whether the run's checkpoint now holds the `safe` weights. The adapted ones are then kept in `stage`.

    The verdict is written first and is final, so a start that follows a kill completes the same exchange.
    """
    if not (result := folder.path / RESULT).exists():
        readers, precision = data.target_readers(), module.trainer.precision
        networks = {safe.name: safe.network, ADAPTED: module.network}
        entrants = [
            Entrant(name, Predictor(network.to(device).eval(), module.labels, module.preprocessing, precision), readers)
            for name, network in networks.items()
        ]
        comparison = compare_models(entrants, WINDOWS)
        delivered, reason = decide(comparison, any(each.image_set.of_target for each in data.survey.source))
        verdict = f"This run delivers its {delivered} model, because {reason}."
        write_comparison(folder.path, comparison, module.labels, verdict, delivered=delivered)
    with folder.reading(result):
        facts = json.loads(result.read_bytes())
        delivered, verdict = facts["delivered"], facts["verdict"]
    other = safe.path if delivered == ADAPTED else stage / folder.checkpoint.name
    if delivered != ADAPTED:
        if not other.exists():
            with atomic_write(other) as copy, folder.checkpoint.open("rb") as original:
                shutil.copyfileobj(original, copy)
        content = torch.load(other, "cpu", weights_only=True)
        content["state_dict"] |= safe.network.cpu().state_dict(prefix="network.")
        with atomic_write(folder.checkpoint) as file:
            torch.save(content, file)
    named = other.relative_to(folder.path) if other.is_relative_to(folder.path) else other
    scale = module.preprocessing.scale
    rescaled = f" with scale={scale:g}" if delivered == ADAPTED and scale != safe.scale else ""
    kept = f"The other is {named}{rescaled}, and {PAGE} shows both."
    folder.update_record(delivered=delivered, verdict=f"{verdict} {kept}")
    return delivered != ADAPTED
