import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from helpers import Hooks, make_folders, quiet_trainer, save, scene, tiny_data, tiny_module
from timm.layers import DropPath
from torch import nn

from daformer_pl import Method, Predictor, Supervised, UserError
from daformer_pl.uda.augment import NO_AUGMENTATION

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PRECISIONS = [("cpu", "bf16-mixed"), *(pytest.param("cuda", name, marks=GPU) for name in ("bf16-mixed", "16-mixed"))]


def fp16_on_cpu():
    return pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))


def test_modes_survive_validation_and_a_users_train_call(folders):
    steps = []

    def check(trainer, module, *_):
        steps.append(trainer.global_step)
        assert all(each.training for each in module.network.modules())
        assert not any(each.training for each in module.method.reference.modules())
        for each in module.method.labeller.teacher.modules():
            assert each.training == isinstance(each, nn.BatchNorm2d)

    data = tiny_data(folders)
    module = tiny_module(data, architecture={"drop_path": 0.2}).train()
    assert any(isinstance(each, DropPath) for each in module.method.labeller.modules())
    quiet_trainer(val_check_interval=1, num_sanity_val_steps=1, callbacks=[Hooks(on_train_batch_start=check)]).fit(
        module.eval(), data
    )
    assert steps == [0, 1, 2]


@pytest.mark.parametrize(("device", "precision"), [*PRECISIONS, ("cpu", "fp16")])
def test_the_teacher_moves_at_0_999_in_16_bits(folders, device, precision):
    data = tiny_data(folders)
    module = tiny_module(data)
    settings = {"plugins": [fp16_on_cpu()]} if precision == "fp16" else {"precision": precision}
    quiet_trainer(accelerator=device, devices=1, **settings).fit(module, data)
    student, teacher = (
        module.network.decoder.classifier.weight,
        module.method.labeller.teacher.network.decoder.classifier.weight,
    )
    before = teacher.clone()
    module.method.labeller.teacher.follow(module.network, step=30_000)
    assert teacher.dtype == torch.float32
    assert (teacher - before).norm() / (student.detach() - before).norm() == pytest.approx(0.001, rel=0.02)


@pytest.mark.parametrize(("device", "precision"), [*PRECISIONS, ("cpu", "32-true")])
def test_constant_images_and_ignored_masks_give_finite_losses(tmp_path, device, precision):
    masks = iter([np.full((64, 80), 255, np.uint8)] * 4)
    root = make_folders(tmp_path / "d", np.zeros_like, lambda mask: next(masks, mask // 2 * 2))
    for index in range(5):  # or they are copies of the source's
        save(root / f"val/images/{index}.png", scene(index)[0])
    losses = []
    record = Hooks(on_train_batch_end=lambda trainer, module, outputs, *_: losses.append(outputs["losses"]))
    data = tiny_data(root, rcs=None, batch_size=1)
    quiet_trainer(accelerator=device, devices=1, precision=precision, callbacks=[record]).fit(
        tiny_module(data, steps=6), data
    )
    assert all(loss.isfinite() for step in losses for loss in step.values())
    assert min(step["source"] for step in losses) == max(step["feature_distance"] for step in losses) == 0


def first_gradient(folders, batch_size, plugins=(), **schedule):
    found = []
    data = tiny_data(folders, batch_size=batch_size)
    method = Method(self_training=None, source_augmentation=NO_AUGMENTATION, feature_distance={"weight": 0})
    module = tiny_module(data, method, {"encoder": "test_convnext", "decoder": "deeplabv2"}, steps=1, **schedule)

    def record(trainer, module):
        trainer.optimizers[0].register_step_post_hook(
            lambda *_: found.append(torch.cat([each.grad.flatten() for each in module.network.parameters()]))
        )

    quiet_trainer(callbacks=[Hooks(on_train_start=record)], plugins=list(plugins)).fit(module, data)
    return found[0]


def test_accumulated_batches_give_the_gradient_of_one_large_batch(folders):
    torch.testing.assert_close(first_gradient(folders, 2, accumulate=2), first_gradient(folders, 4))


@pytest.mark.parametrize("scaled", [False, True])
def test_clipping_bounds_the_unscaled_gradient(folders, scaled):
    assert first_gradient(folders, 2, [fp16_on_cpu()] * scaled, clip=0.01).norm() == pytest.approx(0.01, rel=1e-3)


def test_a_vits_rates_fall_block_by_block_and_frozen_blocks_stay(folders):
    data = tiny_data(folders)
    vit = {"encoder": "test_vit", "decoder": "fine", "patch": 8}
    module = tiny_module(data, architecture=vit, steps=1, layer_decay=0.5, frozen_blocks=3, weight_decay=0)
    model = module.network.encoder.model
    watched = [model.pos_embed, *(block.attn.proj.weight for block in model.blocks), model.norm.weight]
    before = [each.detach().clone() for each in watched]
    quiet_trainer().fit(module, data)
    # Adam's first step moves a weight by its rate.
    moved = [float((each.detach() - old).abs().max()) / 1e-3 for each, old in zip(watched, before, strict=True)]
    assert moved == pytest.approx([0, 0, 0, 0, 0.25, 0.5, 1, 1], rel=0.01)
    assert module.network.encoder(torch.rand(1, 3, 64, 80))[-1].shape[-2:] == (8, 10)


def test_a_users_own_checkpoint_is_enough_to_predict(folders):
    data, trainer = tiny_data(folders), quiet_trainer()
    module = tiny_module(data)
    trainer.fit(module, data)
    trainer.save_checkpoint("own.ckpt")
    assert trainer.callback_metrics["val/miou"] == pytest.approx(next(iter(module.scores.values()))["miou"])
    assert Predictor.load("own.ckpt")(folders / "target/images/0.png").shape == (64, 80)


def test_a_non_finite_loss_names_its_step_and_term(folders):
    class Diverging(Supervised):
        def passes(self):
            extra = torch.tensor(torch.nan if module.global_step == 2 else 0.0)
            return [each._replace(terms=[*each.terms, lambda *_: {"extra": extra}]) for each in super().passes()]

    data = tiny_data(folders)
    module = tiny_module(data, Diverging, steps=5)
    with pytest.raises(UserError, match="The extra loss became NaN or infinite at step 3"):
        quiet_trainer().fit(module, data)


@GPU
def test_the_step_never_waits_for_the_gpu(folders):
    data = tiny_data(folders)
    module = tiny_module(data, Method(self_training={"policy": "aligned"}, dice={"weight": 1}), steps=4)
    hooks = Hooks(
        on_train_batch_start=lambda trainer, *_: torch.cuda.set_sync_debug_mode(2 * (trainer.global_step == 2)),
        on_train_batch_end=lambda *_: torch.cuda.set_sync_debug_mode(0),
    )
    quiet_trainer(accelerator="cuda", devices=1, precision="bf16-mixed", callbacks=[hooks]).fit(module, data)
    assert module.global_step == 4
