import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import authors_tensors, unit_images
from hypothesis import given
from hypothesis import strategies as st
from parity import recipe
from timm.models.pvt_v2 import Attention, MlpWithDepthwiseConv

from daformer_pl.models.authors import import_segmentor
from daformer_pl.models.decoders.blocks import PooledContext
from daformer_pl.models.depthwise import DepthwiseConv
from daformer_pl.tensors import resize
from daformer_pl.uda.terms import View, cross_entropy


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


def test_the_fast_path_has_the_gradients_of_plain_fp32_layers():
    fast = import_segmentor(authors_tensors("mit_b0+daformer"), "parity", dropout=0, drop_path=0)
    plain = copy.deepcopy(fast).to(memory_format=torch.contiguous_format)
    for module in plain.modules():
        for base in (Attention, MlpWithDepthwiseConv, torch.nn.Linear):
            module.__class__ = base if isinstance(module, base) else type(module)
        module.__class__ = torch.nn.Conv2d if isinstance(module, DepthwiseConv) else type(module)
    view = View(unit_images("source0", 2, 128, 160), torch.from_numpy(recipe.labels("labels0", 2, 128, 160)))

    def gradients(network, bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = cross_entropy(network.training_pass(view.images), view)
        return dict(zip(dict(network.named_parameters()), torch.autograd.grad(loss, network.parameters()), strict=True))

    expected = gradients(plain, bf16=False)
    for bf16, tolerance in ((False, 0.01), (True, 0.25)):
        errors = {name: error(gradient, expected[name]) for name, gradient in gradients(fast, bf16).items()}
        assert {name: value for name, value in errors.items() if not value < tolerance} == {}
