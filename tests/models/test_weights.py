import logging
import os
import re
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from helpers import assert_same_bits, authors_tensors

from daformer_pl import Architecture, UserError, build_segmentor
from daformer_pl.core.labels import CITYSCAPES
from daformer_pl.inference.checkpoint import load_model, save_slim
from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.weights import MIT_REVISIONS, read_file, under

B0 = Architecture(encoder="mit_b0")


@pytest.fixture(scope="module")
def original():
    return under(authors_tensors("mit_b0+daformer"), "backbone.") | {"head.weight": torch.zeros(1000, 256)}


def staged(tensors, embed, block, norm):
    patterns = {"patch_embed": embed, "block": block, "norm": norm}
    for key, tensor in tensors.items():
        if match := re.match(r"(patch_embed|block|norm)(\d)\.(.*)", key):
            yield patterns[match[1]].format(int(match[2]) - 1), match[3], tensor


def as_transformers(tensors):
    names = {
        "attn.q.": "attention.self.query.",
        "attn.sr.": "attention.self.sr.",
        "attn.norm.": "attention.self.layer_norm.",
        "attn.proj.": "attention.output.dense.",
        ".norm1.": ".layer_norm_1.",
        ".norm2.": ".layer_norm_2.",
        "mlp.fc": "mlp.dense",
    }
    result = {"classifier.weight": torch.zeros(1000, 256)}
    for stage, rest, tensor in staged(tensors, "patch_embeddings.{}", "block.{}", "layer_norm.{}"):
        key = f"segformer.encoder.{stage}.{re.sub('^norm', 'layer_norm', rest)}"
        for old, new in names.items():
            key = key.replace(old, new)
        if "attn.kv" in key:
            for part, half in zip(("key", "value"), tensor.chunk(2), strict=True):
                result[key.replace("attn.kv", f"attention.self.{part}")] = half
        else:
            result[key] = tensor
    return result


def as_mmsegmentation(tensors):
    names = {"attn.proj": "attn.attn.out_proj", "mlp.fc1": "ffn.layers.0", "mlp.fc2": "ffn.layers.4"}
    result = {}
    for stage, rest, tensor in staged(tensors, "layers.{}.0", "layers.{}.1", "layers.{}.2"):
        key = f"{stage}.{re.sub('^proj', 'projection', rest)}".replace("mlp.dwconv.dwconv", "ffn.layers.1")
        for old, new in names.items():
            key = key.replace(old, new)
        result[key] = tensor[..., None, None] if "ffn" in key and tensor.ndim == 2 else tensor
    for key in [key for key in result if ".attn.q." in key]:
        joint = torch.cat([result.pop(key), result.pop(key.replace(".q.", ".kv."))])
        result[key.replace(".q.", ".attn.in_proj_")] = joint
    return {"state_dict": result}


@pytest.mark.parametrize("naming", [dict, as_transformers, as_mmsegmentation])
def test_every_naming_gives_the_same_features(original, naming, caplog):
    torch.save(naming(original), "weights.bin")
    with caplog.at_level(logging.INFO, "daformer_pl"):
        encoder = build_segmentor(B0, "weights.bin").encoder.eval()
    assert f"Loaded {len(original) - 1} tensors" in caplog.text
    expected, images = (
        import_segmentor(authors_tensors("mit_b0+daformer"), "").encoder.eval(),
        torch.randn(1, 3, 64, 64),
    )
    torch.testing.assert_close(encoder(images), expected(images), rtol=0, atol=0)


def test_mit_downloads_at_its_pinned_revision(original, monkeypatch):
    safetensors.torch.save_file(original, "model.safetensors")
    hub = {("smp-hub/mit_b0.imagenet", "model.safetensors", MIT_REVISIONS["mit_b0"]): "model.safetensors"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file, revision: hub[repo, file, revision])
    assert torch.equal(build_segmentor(B0).encoder.model.stages[3].norm.weight, original["norm4.weight"])


@pytest.mark.parametrize("encoder", ["mit_b0", "test_resnet"])
def test_without_network_or_cache_there_is_no_silent_random_start(encoder, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"encoder\.weights=FILE"):
        build_segmentor(Architecture(encoder=encoder))


@pytest.mark.parametrize(
    ("saved", "built", "cause"), [(2, 5, "missing: stages.1"), (2, 1, "not in the"), (0, 1, "is \\(32")]
)
def test_weights_of_another_size_are_refused(saved, built, cause):
    torch.save(under(authors_tensors(f"mit_b{saved}+daformer"), "backbone."), "weights.pth")
    with pytest.raises(UserError, match=f"(?s)weights.pth does not fit.*{cause.replace('stages.1', 'stages')}"):
        build_segmentor(Architecture(encoder=f"mit_b{built}"), "weights.pth")


@pytest.mark.parametrize("encoder", ["mit_b0", "test_resnet"])
def test_foreign_keys_and_truncated_files_are_refused(encoder):
    torch.save({"something.weight": torch.zeros(999)}, "weights.pth")
    with pytest.raises(UserError, match="does not fit"):
        build_segmentor(Architecture(encoder=encoder), "weights.pth")
    os.truncate("weights.pth", 2000)
    with pytest.raises(UserError, match=r"weights\.pth is truncated"):
        build_segmentor(Architecture(encoder=encoder), "weights.pth")


def test_a_timm_classifier_file_loads_for_any_number_of_bands():
    classifier = timm.create_model("test_convnext")
    torch.save(classifier.state_dict(), "weights.pth")
    encoder = build_segmentor(Architecture(encoder="test_convnext", bands=5), "weights.pth").encoder
    assert torch.equal(encoder.model.stages_3.blocks[0].conv_dw.weight, classifier.stages[3].blocks[0].conv_dw.weight)
    assert len(encoder(torch.rand(1, 5, 64, 64))) == 4


def prefixed(tensors, prefix):
    return {prefix + key: tensor for key, tensor in tensors.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensors: prefixed(tensors, "module."),
        lambda tensors: {"state_dict": prefixed(tensors, "model._orig_mod."), "epoch": 3},
        lambda tensors: {"model_state_dict": prefixed(tensors, "module.encoder."), "optimizer": {"state": {}}},
        lambda tensors: {"teacher": prefixed(tensors, "backbone.") | {"head.mlp.weight": torch.zeros(8, 8)}},
    ],
)
@pytest.mark.parametrize("encoder", ["mit_b0", "test_resnet"])
def test_weights_load_from_inside_any_wrapper(original, encoder, wrap):
    tensors = original if encoder == "mit_b0" else timm.create_model(encoder).state_dict()
    torch.save(tensors, "plain.pth")
    torch.save(wrap(tensors), "wrapped.pth")
    plain, wrapped = (build_segmentor(Architecture(encoder=encoder), f"{name}.pth") for name in ("plain", "wrapped"))
    assert_same_bits(wrapped.encoder.state_dict(), plain.encoder.state_dict())


def test_a_file_that_is_more_than_an_encoder_is_named_for_what_it_is(trained):
    tensors, convolution = timm.create_model("test_resnet").state_dict(), torch.zeros(3, 8, 1, 1)
    torch.save({"state_dict": prefixed(tensors, "backbone.") | {"decode_head.bias": torch.zeros(3)}}, "mmseg.pth")
    torch.save(prefixed(tensors, "backbone.") | {"classifier.4.weight": convolution}, "torchvision.pth")
    torch.save({"student": tensors, "teacher": tensors}, "two.pth")
    save_slim(load_model(trained), Path("slim.safetensors"))
    for path in ("mmseg.pth", "torchvision.pth", "slim.safetensors", f"{trained}/checkpoints/last.ckpt"):
        with pytest.raises(UserError, match=r"is a whole segmentation model.*init="):
            build_segmentor(Architecture(encoder="test_resnet"), path)
    with pytest.raises(UserError, match=r"several encoders, under 'student\.' and 'teacher\.'"):
        build_segmentor(Architecture(encoder="test_resnet"), "two.pth")


@pytest.mark.parametrize("name", ["model.ckpt", "model.safetensors"])
def test_one_flipped_bit_in_a_tensor_is_noticed(trained, name):
    model, path = load_model(trained), Path(name)
    shutil.copy(trained / "checkpoints/last.ckpt", "model.ckpt")
    save_slim(model, Path("model.safetensors"))
    content = bytearray(path.read_bytes())
    content[content.index(model.network.decoder.classifier.bias.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"{name} is damaged"):
        load_model(path)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"meta": Payload(), "state_dict": {}}, "model.pth")
    with pytest.raises(UserError, match="would run code"):
        load_model("model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"encoder": "hf-hub:some/test_resnet"}, "Unknown encoder"), (None, "newer")]
)
def test_a_card_cannot_name_a_repository_or_come_from_the_future(trained, tmp_path, change, message):
    model = load_model(trained)
    update = {"architecture": model.card.architecture.model_copy(update=change)} if change else {"format_version": 99}
    save_slim(model._replace(card=model.card.model_copy(update=update)), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=message):
        load_model("model.safetensors")


def test_the_student_is_taken_from_the_authors_training_checkpoint():
    parts = {part: authors_tensors("mit_b0+daformer", part) for part in ("model", "ema_model", "imnet_model")}
    tensors = {f"{part}.{key}": tensor for part, each in parts.items() for key, tensor in each.items()}
    torch.save({"meta": {"iter": 40000}, "state_dict": tensors}, "latest.pth", _use_new_zipfile_serialization=False)
    network, card, _ = model = load_model("latest.pth")
    assert torch.equal(network.decoder.classifier.bias, parts["model"]["decode_head.conv_seg.bias"])
    assert torch.equal(model.pretrained().model.stages[0].norm.bias, parts["imnet_model"]["backbone.norm1.bias"])
    assert (card.labels, card.preprocessing.resize, card.step) == (CITYSCAPES, (1024, 512), 40000)


def test_the_old_format_gives_shared_and_strided_tensors_and_runs_nothing(tmp_path):
    def saved(content):
        torch.save(content, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
        return path

    base = torch.arange(24.0).view(4, 6)
    tensors = {
        "turned": base.T,
        "part": base[1:, ::2],
        "count": torch.tensor(7),
        "own": torch.nn.Parameter(base.half()),
    }
    torch.testing.assert_close(read_file(path := saved({"net": tensors}))["net"], tensors, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UserError, match="truncated"):
        read_file(path)
    with pytest.raises(UserError, match=r"would run code \(\w+\.print\)"):
        read_file(saved({"net": print}))
