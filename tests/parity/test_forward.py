import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import authors_tensors, unit_images

from daformer_pl.core.tensors import resize
from daformer_pl.inference.checkpoint import load_model

HERE = Path(__file__).parent
COUNTS = json.loads((HERE / "parameter_counts.json").read_text())
UNUSED_CLASSIFIER = 2451  # the authors' 768-wide SegFormer saves one that it never calls


@pytest.mark.parametrize("case", COUNTS)
def test_logits_and_parameter_counts_match_the_authors(case, tmp_path):
    torch.save({"meta": {}, "state_dict": authors_tensors(case)}, tmp_path / "authors.pth")
    network = load_model(tmp_path / "authors.pth").network.eval()
    (tmp_path / "authors.pth").unlink()
    with torch.no_grad():
        logits = resize(network(unit_images("forward", 1, 160, 320)), (160, 320))[0, :, 3::8, 3::8].numpy()
    expected = np.load(HERE / "forward.npz")[case]
    assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 1e-4

    counts = {part: sum(p.numel() for p in getattr(network, part).parameters()) for part in ("encoder", "decoder")}
    counts["decoder"] += UNUSED_CLASSIFIER * case.endswith("+segformer")
    assert counts == COUNTS[case]
