"""`regime=source_free`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_bits,
    finish,
    load_json,
    make_folders,
    save,
    scene,
    start,
    tiny_overrides,
    training_state,
)

from daformer_pl import DAFormerModule, UserError
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.tensors import resize
from daformer_pl.data.streams import SourceStream
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.methods.source_free import SourceFree
from daformer_pl.uda.teacher import Teacher


def command(folders, model, steps=4):
    sets = [f"data.{part}={folders / part.replace('.', '/')}" for part in ("target.images", "val.images", "val.masks")]
    fixed = "experiment=folders", "regime=source_free", "trainer.accelerator=cpu", "run_dir=run"
    return *fixed, f"init={model}", *sets, f"schedule.steps={steps}"


def weights(path):
    return load_model(path).network.state_dict()


def test_it_needs_only_a_shared_model_and_the_target(run, trained, folders):
    model = load_model(trained)
    how = model.card.preprocessing.changed(resize=(100, 80), tile=96)
    card = model.card.model_copy(update={"preprocessing": how, "symmetries": ("VerticalFlip",)})
    save_slim(model._replace(card=card), Path("model.safetensors"))
    arguments = *command(folders, "model.safetensors"), "data.source.images=gone", "data.source.masks=gone"
    assert "allow: VerticalFlip." in run("check", *arguments)
    text = run("train", *arguments, "data.match_scale=false")
    assert "48-pixel crops" in text and "This run delivers its" in text
    adapted = load_model("run").card
    assert (adapted.labels, adapted.preprocessing, adapted.symmetries) == (card.labels, how, card.symmetries)
    assert set(load_json("run/compare.json")["ranking"]) == {"starting", "adapted"}
    run("evaluate", "checkpoint=run", "output=again")
    assert load_json("again/metrics.json")["miou"] == load_json("run/metrics.json")["miou"]
    assert "This run delivers its" in run("report", "run", trained)


def test_a_ruinous_run_delivers_the_model_that_it_began_from(run, trained, folders):
    assert "delivers its starting model" in run("train", *command(folders, trained, 8), "loss.adapting_rate=5000")
    assert_same_bits(weights("run"), weights(trained))


def test_the_teacher_gets_no_further_than_its_anchor():
    first, student = (torch.nn.Linear(1, 1, bias=False) for _ in range(2))
    torch.nn.init.constant_(first.weight, 1), torch.nn.init.constant_(student.weight, 11)
    teacher = Teacher(first, momentum=0.5, trained=True)
    for _ in range(40):
        teacher.follow_held(student, first, anchor=0.3)
    assert teacher.network.weight.item() == pytest.approx(8)


def test_it_resumes_exactly_even_if_the_file_has_changed(run, trained, folders, monkeypatch):
    save_slim(model := load_model(trained), Path("model.safetensors"))
    arguments = *command(folders, "model.safetensors"), "checkpoint.every=2"
    run("train", *arguments, "run_dir=whole")
    begin_step = SourceFree.begin_step

    def stop(method, step):
        if step == 3:
            raise UserError("Stopped.")
        begin_step(method, step)

    with monkeypatch.context() as patch:
        patch.setattr(SourceFree, "begin_step", stop)
        run("train", *arguments, fails=True)
    torch.nn.init.zeros_(model.network.decoder.classifier.weight)
    save_slim(model, Path("model.safetensors"))
    assert "from step 2" in run("train", *arguments)
    assert_same_bits(training_state("run"), training_state("whole"))
    assert load_json("run/compare.json") == load_json("whole/compare.json")


def shared(trained, **preprocessing):
    model = load_model(trained)
    how = model.card.preprocessing.model_copy(update=preprocessing)
    save_slim(model._replace(card=model.card.model_copy(update={"preprocessing": how})), Path("model.safetensors"))
    return "model.safetensors"


def test_it_reads_stacks_and_tiles_as_the_model_does_and_a_resize_replaces_the_old_sites_scale(run, trained, folders):
    save("stack/a.tif", np.stack([scene(seed)[0][..., 0] for seed in range(3)]), photometric="minisblack")
    model = shared(trained, pages="images", tile=None, overlap=0, scale=1.5, source_scale=0.75)
    run("train", *command(folders, model, 1), "data.target.images=stack", "data.target.resize=[80,64]")
    how = load_model("run").card.preprocessing
    assert len(load_json("run/data.json")["target"][0]) == 3 and (how.tile, how.scale) == (None, 0.75)


def test_a_few_labelled_target_images_are_used_at_the_targets_scale(run, trained, folders, monkeypatch):
    few = [f"data.labelled_target.{kind}={folders / 'source' / kind}" for kind in ("images", "masks")]
    scales, scale_of = set(), SourceStream._scale_of
    monkeypatch.setattr(SourceStream, "_scale_of", lambda *given: scales.add(scale_of(*given)) or scale_of(*given))
    run("train", *command(folders, shared(trained, scale=1.5, source_scale=0.75)), *few, "data.match_scale=false")
    assert scales == {1.5}
    assert len(load_json("run/data.json")["source"][0]) == 6


def test_mistakes_are_named(run, trained, folders):
    def refusal(*arguments):
        return run("train", *arguments, fails=True)

    assert "Pass init=MODEL" in refusal(*tiny_overrides(folders), "regime=source_free")
    assert "its own method" in refusal(*command(folders, trained), "method=cbst")
    assert "its own method" in refusal(*tiny_overrides(folders), "method=source_free")
    assert "ground, box, bar" in refusal(*command(folders, trained), "data.classes=[a,b,c]")
    assert "data.target.images" in refusal(*command(folders, trained), "data.target.images=null")
    shutil.rmtree(folders)
    make_folders(folders, lambda image: np.dstack([image, image]).transpose(2, 0, 1), suffix=".tif")
    assert "takes 3 bands, but the images have 6. Set data.bands" in refusal(*command(folders, trained))
    assert "teacher takes 3 bands" in refusal(*tiny_overrides(folders), f"teacher={trained}")
    assert not Path("run").exists()


@pytest.mark.slow
def test_two_ranks_adapt_and_agree_on_what_to_deliver(trained, folders):
    arguments = "-m", "daformer_pl.train", *command(folders, trained, 8), "trainer.devices=2"
    assert "This run delivers its" in finish(start(*arguments))
    assert "delivers its starting model" in finish(start(*arguments, "loss.adapting_rate=5000", "run_dir=ruined"))
    assert_same_bits(weights("ruined"), weights(trained))


@pytest.mark.parametrize(("rare_below", "has_dice"), [(0.0001, False), (0.4, True)])
def test_only_rare_classes_have_a_dice_loss(run, trained, folders, rare_below, has_dice):
    options = f"loss.rare_below={rare_below}", "trainer.log_every=1", "data.match_scale=false", "safeguard=false"
    run("train", *command(folders, trained), *options)
    assert (RunFolder(Path("run")).history()[-1]["loss/mixed_dice"] > 0) == has_dice
    assert load_model("run").method_state["pixels"].argmax() == 0


def test_a_checkpoint_from_before_the_counts_of_pixels_opens(run, trained, folders):
    run("train", *command(folders, trained, 1), "data.match_scale=false", "safeguard=false")
    content = torch.load("run/checkpoints/last.ckpt")
    del content["state_dict"]["method.pixels"]
    torch.save(content, "old.ckpt")
    assert not DAFormerModule.load_from_checkpoint("old.ckpt").method.pixels.any()


def test_a_rare_class_stays_where_the_starting_model_puts_it(run, trained, folders, monkeypatch):
    seen, prepare = [], SourceFree.prepare

    def with_a_teacher_gone_astray(method, inputs):
        method.pixels.copy_(torch.tensor([1e9, 1e9, 0]))
        method.labeller.teacher.network.decoder.classifier.bias[2] = 1e3
        first = resize(method.start.network(inputs.target.images), inputs.target.labels.shape[-2:]).argmax(1)
        inputs = prepare(method, inputs)
        seen.append((inputs.pseudo.labels, first))
        return inputs

    monkeypatch.setattr(SourceFree, "prepare", with_a_teacher_gone_astray)
    run("train", *command(folders, trained, 2), "data.match_scale=false", "safeguard=false")
    assert seen and all((labels == first).float().mean() > 0.999 and (first != 2).any() for labels, first in seen)
