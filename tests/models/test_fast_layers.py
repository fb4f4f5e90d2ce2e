import copy
import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from helpers import authors_tensors, unit_images
from hypothesis import given
from hypothesis import strategies as st
from parity import recipe

from daformer_pl import Architecture, build_segmentor
from daformer_pl.core.tensors import resize
from daformer_pl.models import attention
from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.decoders.blocks import PooledContext
from daformer_pl.models.decoders.deeplab import AtrousSum
from daformer_pl.models.depthwise import DepthwiseConv
from daformer_pl.uda.terms import View, pixel_losses


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.sampled_from([2, 6, 18, 36]), st.booleans())
def test_sub_grids_equal_a_dilated_convolution(batch, height, width, dilation, bias):
    conv = DepthwiseConv(4, dilation, bias).double()
    maps = torch.randn(batch, 4, height, width, dtype=torch.float64, requires_grad=True)
    results = conv(maps), F.conv2d(maps, conv.weight, conv.bias, 1, dilation, dilation, 4)
    ours, plain = ([out, *torch.autograd.grad(out.square().sum(), [maps, *conv.parameters()])] for out in results)
    torch.testing.assert_close(ours, plain, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dilation", [6, 12, 18])
def test_weight_gradients_are_right_in_bf16_with_channels_last(dilation):
    conv = DepthwiseConv(64, dilation, bias=False)
    maps = torch.randn(2, 64, 64, 64).contiguous(memory_format=torch.channels_last)
    exact = F.conv2d(maps, conv.weight, None, 1, dilation, dilation, 64)
    with torch.autocast("cpu", torch.bfloat16):
        fast = conv(maps).float()
    assert error(*(torch.autograd.grad(out.square().sum(), conv.weight)[0] for out in (fast, exact))) < 0.01


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([1, 2, 3, 6]))
def test_pooling_by_matrices_equals_adaptive_pooling(height, width, bins):
    pool, maps = PooledContext(2, 3, bins, norm=False), torch.randn(2, 2, height, width)
    torch.testing.assert_close(pool(maps), resize(pool.project(F.adaptive_avg_pool2d(maps, bins)), (height, width)))


@given(st.integers(1, 3), st.integers(1, 600), st.sampled_from([1, 50, 400]), st.sampled_from([1, 400]))
def test_attention_in_blocks_equals_the_fused_one(heads, queries, keys, sharpness):
    """The sharp scores overflow unless their maximum is taken off."""
    tensors = [torch.randn(2, heads, n, 8, dtype=torch.float64, requires_grad=True) for n in (queries, keys, keys)]
    with mock.patch.object(attention, "SCORES_PER_THREAD", 60_000):
        ours, fused = (
            [
                out := attend(tensors[0] * sharpness, tensors[1] + 3, tensors[2]),
                *torch.autograd.grad(out.square().sum(), tensors),
            ]
            for attend in (attention.attend_in_blocks, F.scaled_dot_product_attention)
        )
    torch.testing.assert_close(ours, fused, rtol=1e-6, atol=1e-6)


def test_bf16_attention_is_exact_enough_for_keys_with_a_large_common_part():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 2, 200, 64).bfloat16()
    exact = F.scaled_dot_product_attention(query.float(), (key + 40).float(), value.float())
    assert error(attention.attend_in_blocks(query, key + 40, value), exact) < 0.015


def mit():
    return import_segmentor(authors_tensors("mit_b0+daformer"), "parity", dropout=0, drop_path=0)


def vit():
    torch.manual_seed(0)
    return build_segmentor(Architecture(encoder="test_vit", decoder="fine", patch=6, dropout=0), weights=None)


@pytest.mark.parametrize("build", [mit, vit])
def test_the_fast_path_has_the_gradients_of_plain_fp32_layers(build):
    fast = build()
    plain = copy.deepcopy(fast).to(memory_format=torch.contiguous_format)
    for module in plain.modules():
        if re.fullmatch(r"daformer_pl.models.(lean|linear|depthwise)", type(module).__module__):
            module.__class__ = type(module).__base__
    view = View(unit_images("source0", 2, 128, 160), torch.from_numpy(recipe.labels("labels0", 2, 128, 160)))

    def gradients(network, bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = pixel_losses(network.training_pass(view.images), view)[0]
        return dict(zip(dict(network.named_parameters()), torch.autograd.grad(loss, network.parameters()), strict=True))

    # A bias before a BatchNorm has no gradient.
    expected = {
        name: each for name, each in gradients(plain, False).items() if not re.match(r"decoder.*\.0\.bias", name)
    }
    for bf16, tolerance in ((False, 0.01), (True, 0.25)):
        found = gradients(fast, bf16)
        errors = {name: error(found[name], gradient) for name, gradient in expected.items()}
        assert {name: value for name, value in errors.items() if not value < tolerance} == {}


@pytest.mark.parametrize("size", [(5, 7), (20, 31)])
def test_atrous_classifiers_train_as_plain_convolutions(size):
    torch.manual_seed(0)
    head, maps = AtrousSum(32, 3), torch.randn(2, 32, *size, requires_grad=True)
    for each in head.parameters():
        torch.nn.init.normal_(each, std=0.1)

    def outcome(logits):
        return logits, *torch.autograd.grad(logits.sin().sum(), [maps, *head.parameters()])

    plain = sum(torch.nn.Conv2d.forward(each, maps) for each in head.classifiers)
    torch.testing.assert_close(outcome(head([maps])[0]), outcome(plain), rtol=1e-4, atol=1e-4)
