import numpy as np
import pytest
import torch
from scipy.stats import bootstrap
from sklearn.metrics import f1_score, precision_score, recall_score
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics.functional.classification import multiclass_confusion_matrix

from daformer_pl import LabelSet
from daformer_pl.core.metrics import Confusion, joined, margins, miou_interval, scores


class Largest(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        result = kernel(*args, **(kwargs or {}))
        self.values = max(self.values, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize("classes", [2, 19, 255])
def test_counting_with_deterministic_algorithms_builds_nothing_larger_than_the_mask(classes):
    guess, truth = torch.randint(classes, (2, 1, 256, 256), dtype=torch.uint8)
    truth[:, :9] = 255
    expected, counts = multiclass_confusion_matrix(guess.long(), truth.long(), classes, None, 255), Confusion(classes)
    torch.use_deterministic_algorithms(True)
    try:
        with Largest() as largest:
            counts.update(guess, truth)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(counts.compute(), expected) and largest.values == truth.numel()


def test_scores_are_those_of_scikit_learn():
    """Class 3 is never predicted, 4 is never true, and 5 is neither."""
    rng, labels = np.random.default_rng(0), LabelSet(names=tuple("abcdef"))
    truth, guess = rng.choice([0, 1, 2, 3, 255], (3, 20, 30)), rng.choice([0, 1, 2, 4], (3, 20, 30))
    counts = Confusion(6)
    counts.update(torch.tensor(guess), torch.tensor(truth))
    result, pixels = scores(counts.compute().numpy(), labels), (truth[truth != 255], guess[truth != 255])
    for kind, score in {"dice": f1_score, "precision": precision_score, "recall": recall_score}.items():
        assert list(result[kind].values()) == pytest.approx(
            [*100 * score(*pixels, average=None, zero_division=0), None]
        )
        assert result[f"mean_{kind}"] == pytest.approx(100 * score(*pixels, average="macro", zero_division=0))


def test_the_interval_is_scipys_bootstrap_over_images():
    rng, labels = np.random.default_rng(0), LabelSet(names=("a", "b"))
    matrices = rng.integers(0, 1000, (40, 2, 2)) * [[5, 1], [1, 2]]
    images = np.stack([margins(matrix) for matrix in matrices])
    expected = bootstrap(
        [np.arange(40)],
        lambda drawn: scores(matrices[drawn].sum(0), labels)["miou"],
        method="percentile",
        rng=0,
        n_resamples=2000,
    )
    assert miou_interval(images, labels) == pytest.approx(list(expected.confidence_interval), abs=0.5)
    assert miou_interval(images[:1], labels) is None


def test_the_images_of_several_ranks_come_in_the_sets_order():
    masks, ranks = torch.randint(2, (5, 1, 8, 8)), [Confusion(2), Confusion(2)]
    for place, mask in enumerate(masks):
        ranks[place % 2].update(mask, mask, place)
    matrix, images = joined([rank.counts() for rank in ranks])
    assert images[:, 0, 1].tolist() == masks.sum((1, 2, 3)).tolist() and matrix.sum() == masks.numel()
