import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics.functional.classification import multiclass_confusion_matrix

from daformer_pl.core.metrics import Confusion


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
