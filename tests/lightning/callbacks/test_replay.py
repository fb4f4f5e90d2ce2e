"""The logic of CUDA graphs, run on a CPU by `tape.py`."""

import random
import sys

import pytest
import torch
from helpers import LABELS, ROOT, Hooks, finish, quiet_trainer, start, tiny_data, tiny_module
from tape import Tape, Taped

from daformer_pl import DAFormerModule, Method, Schedule, Supervised

EVERYTHING = Method(
    self_training={"flip": True, "threshold": 0, "policy": "aligned"},
    masked_consistency={"weight": 1, "block": 16},
    dice={"weight": 1},
    feature_distance={"classes": "all"},
)
HRDA = {"detail": 32}


def trained(folders, callbacks, architecture=None, change=None, ckpt_path=None, **options):
    """After four steps, with a validation after every second one."""
    data = tiny_data(folders, crop=48, workers=0)
    module = tiny_module(data, EVERYTHING, architecture, steps=4, frozen_blocks=2, rate=1e-6)
    if change:
        change(module.network)
    trainer = quiet_trainer(callbacks=callbacks, val_check_interval=2, check_val_every_n_epoch=None, **options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    moments = [each["exp_avg"].flatten() for each in trainer.optimizers[0].state.values()]
    return {"moments": torch.cat(moments), **module.state_dict()}


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "architecture", [HRDA, {"encoder": "test_vit", "decoder": "fine", "drop_path": 0.3}], ids=["hrda", "vit"]
)
def test_replayed_steps_equal_eager_ones_through_validations(folders, architecture, caplog):
    taped = Taped()
    assert_alike(trained(folders, [taped], architecture), trained(folders, [], architecture))
    assert "without CUDA graphs" not in caplog.text
    assert min(tape.replays for tape in taped.tapes) >= 1 + 4  # the check, and each step


def test_gradients_keep_their_place_through_a_validation(folders):
    places = []
    note = Hooks(on_train_batch_start=lambda _, m, *__: places.append(m.network.decoder.classifier.weight.grad))
    trained(folders, [note])
    assert places[0] is not None and all(place is places[0] for place in places)


def test_a_users_callback_may_drop_the_gradients(folders):
    drop = Hooks(on_train_batch_start=lambda _, module, *__: module.zero_grad())
    assert_alike(trained(folders, [drop, Taped()]), trained(folders, []))


def test_a_resumed_run_records_anew_and_has_the_same_bits(folders):
    save = Hooks(on_train_batch_end=lambda trainer, *_: trainer.global_step == 1 and trainer.save_checkpoint("1.ckpt"))
    whole = trained(folders, [Taped(), save])
    torch.testing.assert_close(trained(folders, [Taped()], ckpt_path="1.ckpt"), whole, rtol=0, atol=0)


def test_two_ranks_reduce_replayed_gradients(folders):
    finish(start(__file__, folders, env={"PYTHONPATH": str(ROOT / "tests")}))


def test_a_validation_gets_the_recordings_memory_if_it_is_short(folders):
    roomy, short = Taped(), Taped(free=2 << 30)
    assert_alike(trained(folders, [short]), trained(folders, [roomy]))
    assert len(short.tapes) == 2 * len(roomy.tapes)


class Perturbing(Supervised):
    """Asks for the gradient of the images alone, as adversarial training does."""

    def prepare(self, inputs):
        images = inputs.source.images.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(self.setup.network(images).square().mean(), images)
        return inputs._replace(source=inputs.source._replace(images=images.detach() + gradient))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_an_own_network_with_tied_weights_replays_for_a_method_that_takes_gradients(folders, precision, caplog):
    def moments(callbacks):
        torch.manual_seed(0)
        first, second = torch.nn.Linear(48, 48), torch.nn.Linear(48, 48)
        second.weight = first.weight
        network = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), first, second)
        module = DAFormerModule(network, LABELS, method=Perturbing, schedule=Schedule(steps=2))
        trainer = quiet_trainer(callbacks=callbacks, precision=precision, limit_val_batches=0)
        trainer.fit(module, tiny_data(folders, crop=48))
        return torch.cat([each["exp_avg"].flatten() for each in trainer.optimizers[0].state.values()])

    replayed, eager = moments([taped := Taped()]), moments([])
    assert (replayed - eager).norm() < 0.02 * eager.norm()
    assert "without CUDA graphs" not in caplog.text and all(tape.calls for tape in taped.tapes)


def read_back(network):
    network.encoder.model.register_forward_pre_hook(lambda _, inputs: inputs[0] + 0 * inputs[0].sum().item())


def draw_on_the_host(network):
    network.encoder.model.register_forward_pre_hook(lambda _, inputs: inputs[0] + 0 * random.random())


def out_of_memory(work, after=None):
    work()
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("waits", "synchronizing"),
        ("draws", "random numbers on the host"),
        ("stale", "differ from the eager ones"),
        ("no backward", "replayed gradients"),
        ("out of memory", "more memory than"),
        ("tight", "leave only 0.1 GB"),
    ],
)
def test_on_trouble_the_run_says_why_and_trains_eagerly(folders, caplog, monkeypatch, trouble, reason):
    failures, change = [], {"waits": read_back, "draws": draw_on_the_host}.get(trouble)
    taped = Taped(free=10**8 if trouble == "tight" else 1 << 40, on_failure=lambda: failures.append(1))
    if trouble == "stale":
        monkeypatch.setattr(Tape, "replay", lambda tape: None)
    if trouble == "no backward":
        record = taped.record
        taped.record = lambda work, after=None: (Tape(), work()) if after else record(work)
    if trouble == "out of memory":
        taped.record = out_of_memory
    assert_alike(trained(folders, [taped], change=change), trained(folders, [], change=change))
    assert caplog.text.count("without CUDA graphs") == len(failures) == 1 and reason in caplog.text


if __name__ == "__main__":
    from pathlib import Path

    from pytorch_lightning.strategies import DDPStrategy

    def on_two_ranks(callbacks):
        strategy = DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True)
        return trained(Path(sys.argv[1]), callbacks, HRDA, devices=2, strategy=strategy)

    taped = Taped()
    assert_alike(on_two_ranks([taped]), on_two_ranks([]))
    assert min(tape.replays for tape in taped.tapes) >= 1 + 4
    torch.distributed.barrier()
