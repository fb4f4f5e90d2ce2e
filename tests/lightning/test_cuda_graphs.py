import pytest
import torch
from helpers import quiet_trainer, tiny_data, tiny_module
from pytorch_lightning.strategies import DDPStrategy

from daformer_pl import Method
from daformer_pl.lightning.cuda_graphs import CudaGraphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
EVERYTHING = Method(
    self_training={"flip": True, "threshold": 0, "policy": "aligned"},
    masked_consistency={"weight": 1, "block": 16},
    dice={"weight": 1},
)


def trained(folders, architecture, callbacks, change=lambda network: None, **options):
    """The running means of the gradients, and BatchNorm's statistics."""
    data = tiny_data(folders, workers=0)
    module = tiny_module(data, EVERYTHING, architecture, rate=1e-9, frozen_blocks=2)
    for parameter in module.network.parameters():  # or a hidden block is all zeros, where LayerNorm is singular
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.03)
    change(module.network)
    trainer = quiet_trainer(accelerator="cuda", devices=1, callbacks=callbacks, val_check_interval=2, **options)
    trainer.fit(module, data)
    moments = [each["exp_avg"] for each in trainer.optimizers[0].state.values()]
    return [torch.cat([each.flatten().cpu() for each in kind]) for kind in (moments, module.network.buffers())]


def assert_alike(ours, theirs, tolerance):
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


@pytest.mark.parametrize(("precision", "tolerance"), [("32-true", 0.01), ("bf16-mixed", 0.1), ("16-mixed", 0.1)])
@pytest.mark.parametrize(
    "architecture",
    [
        {"encoder": "mit_b0"},
        {"encoder": "test_vit", "decoder": "fine", "drop_path": 0.3},
        {"encoder": "test_resnet", "decoder": "danet"},
        {"encoder": "mit_b0", "detail": 32},
    ],
    ids=str,
)
def test_replayed_steps_equal_eager_ones(folders, architecture, precision, tolerance, caplog):
    eager, replayed = (trained(folders, architecture, each, precision=precision) for each in ([], [CudaGraphs()]))
    assert_alike(replayed, eager, tolerance)
    assert "without CUDA graphs" not in caplog.text


def test_ddp_reduces_replayed_gradients(folders, monkeypatch):
    replay = torch.cuda.CUDAGraph.replay  # delayed, so that a reduction that does not wait for it comes too soon
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (torch.cuda._sleep(50_000_000), replay(graph)))

    def doubled(_, bucket):
        future = torch.futures.Future()
        future.set_result(bucket.buffer().mul_(2))
        return future

    strategy = DDPStrategy(ddp_comm_hook=doubled, broadcast_buffers=False, gradient_as_bucket_view=True)
    architecture = {"encoder": "mit_b0", "detail": 32}
    gradients, statistics = trained(folders, architecture, [])
    try:
        assert_alike(
            trained(folders, architecture, [CudaGraphs()], strategy=strategy), [2 * gradients, statistics], 0.01
        )
    finally:
        torch.distributed.destroy_process_group()


def test_an_encoder_that_waits_for_the_gpu_still_trains(folders, caplog):
    def read_back(network):
        network.encoder.model.register_forward_pre_hook(lambda _, inputs: inputs[0] + 0 * inputs[0].sum().item())

    assert_alike(trained(folders, {}, [CudaGraphs()], read_back), trained(folders, {}, []), 0.01)
    assert "without CUDA graphs" in caplog.text


def test_a_broken_capture_leaves_a_gpu_that_trains(folders, caplog):
    def break_captures(network):
        def hook(*_):
            if torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize()

        network.decoder.register_forward_pre_hook(hook)

    assert_alike(trained(folders, {}, [CudaGraphs()], break_captures), trained(folders, {}, []), 0.01)
    assert "without CUDA graphs" in caplog.text
