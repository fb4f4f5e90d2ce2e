"""Archives for the test servers of Cityscapes, ACDC and Dark Zurich."""

import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
from tqdm import tqdm

from daformer_pl.core.errors import UserError, unknown_choice
from daformer_pl.core.files import atomic_write
from daformer_pl.core.labels import CITYSCAPES, CITYSCAPES_IDS
from daformer_pl.data.description import ImageSet
from daformer_pl.data.pairing import find_pairs
from daformer_pl.inference.batching import predict_frames, read_frames
from daformer_pl.inference.predictor import Predictor, Result

SERVERS = "cityscapes", "acdc", "dark_zurich"


def _entries(server: str, result: Result) -> dict[str, np.ndarray]:
    """By their folder in the archive."""
    if server == "cityscapes":
        return {"": np.array(CITYSCAPES_IDS, np.uint8)[result.mask]}
    if result.confidence is None:
        return {"labelTrainIds/": result.mask}
    confidence = (result.confidence * 65535).round().astype(np.uint16)
    return {"labelTrainIds/": result.mask, "labelTrainIds_invalid/": result.mask, "confidence/": confidence}


def write_submission(predictor: Predictor, test_set: ImageSet, path: Path) -> int:
    """Returns the number of images. One unreadable image fails it all: the servers reject incomplete archives."""
    server = test_set.dataset
    if server not in SERVERS:
        raise unknown_choice("test server (data.val.dataset)", server, SERVERS)
    if predictor.labels.names != CITYSCAPES.names:
        raise UserError("The test servers take only models with the 19 Cityscapes classes.")

    def fail(error: UserError) -> None:
        raise error

    files = {Path(str(pair.image)).name: pair.image for pair in find_pairs(test_set, False, [])}
    results = predict_frames(predictor, read_frames(predictor, files, fail), None, confidence=server == "dark_zurich")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for frame, result in tqdm(results, total=len(files), unit="image"):
            for folder, values in _entries(server, result).items():
                archive.writestr(folder + frame.name, imagecodecs.png_encode(values))
    return len(files)
