import socket
from pathlib import Path

import torch
from helpers import (
    ROOT,
    assert_same_bits,
    finish,
    load_json,
    quiet_trainer,
    start,
    tiny_data,
    tiny_module,
    tiny_overrides,
)

from daformer_pl import Architecture, build_segmentor
from daformer_pl.lightning.ranks import SyncBatchNorm


def test_two_ranks_act_as_one_run(folders):
    finish(start(Path(__file__).with_name("two_ranks.py"), folders, env={"PYTHONPATH": str(ROOT / "tests")}))
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))

    assert_same_bits(first["state"], second["state"])
    assert not any(map(torch.equal, first["samples"], second["samples"]))
    for synced, own, others in zip(first["synced"], first["own"], second["own"], strict=True):
        assert not torch.equal(own["decoder.classifier.weight"], others["decoder.classifier.weight"])
        torch.testing.assert_close(synced, {name: (own[name] + others[name]) / 2 for name in own})
    assert first["pooled"] == 2

    data = tiny_data(folders, crop=48)
    alone = tiny_module(data, architecture={"detail": 32})
    alone.load_state_dict(first["state"], strict=False)
    quiet_trainer(precision="bf16-mixed").validate(alone, data, verbose=False)
    assert next(iter(alone.confusions.values())).sum() == 5 * 64 * 80
    assert_same_bits(first["confusions"], alone.confusions)


def test_two_nodes_under_torchrun(folders):
    for name in "1234":  # one validation image leaves the second node none of its own
        (folders / f"val/images/{name}.png").unlink()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["-m", "daformer_pl.train", *tiny_overrides(folders, val=True)[:-1], "trainer.num_nodes=2"]
    nodes = [start(*launch, f"--node-rank={rank}", *command, env={"GLOO_SOCKET_IFNAME": "lo"}) for rank in (0, 1)]
    for node in nodes:
        finish(node)
    (run_folder,) = Path("runs/folders_daformer").iterdir()
    assert load_json(run_folder / "metrics.json")["step"] == 2


def test_syncing_batchnorm_keeps_timms_activations():
    network = build_segmentor(Architecture(encoder="test_efficientnet", width=8), weights=None).eval()
    images, plugin = torch.rand(1, 3, 64, 64), SyncBatchNorm()
    expected = network(images)
    converted = plugin.revert(plugin.apply(plugin.apply(network))).eval()
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in converted.modules())
    assert torch.equal(converted(images), expected)
