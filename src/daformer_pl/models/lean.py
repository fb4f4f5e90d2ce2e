"""timm's transformer layers, with the same parameters and results, computed faster or in less memory."""

from timm.models import pvt_v2, vision_transformer
from torch import Tensor, nn

from daformer_pl.core.tensors import recomputed
from daformer_pl.models.attention import attend
from daformer_pl.models.linear import Linear


def _as_maps(tokens: Tensor, size: list[int]) -> Tensor:
    return tokens.unflatten(1, size).permute(0, 3, 1, 2)


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class LeanMitAttention(pvt_v2.Attention):
    def forward(self, x: Tensor, feat_size: list[int]) -> Tensor:
        context = x if self.sr is None else self.norm(_as_tokens(self.sr(_as_maps(x, feat_size))))
        query = self.q(x).unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
        key, value = self.kv(context).unflatten(-1, (2, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(attend(query, key, value).transpose(1, 2).flatten(2))


class LeanVitAttention(vision_transformer.Attention):
    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        assert attn_mask is None and not is_causal
        query, key, value = (
            each.transpose(1, 2) for each in self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).unbind(2)
        )
        attended = attend(self.q_norm(query), self.k_norm(key), value)
        return self.proj_drop(self.proj(self.norm(attended.transpose(1, 2).flatten(2))))


class LeanMlp(pvt_v2.MlpWithDepthwiseConv):
    def forward(self, x: Tensor, feat_size: list[int]) -> Tensor:
        def mlp(tokens: Tensor) -> Tensor:
            return self.fc2(self.act(_as_tokens(self.dwconv(_as_maps(self.fc1(tokens), feat_size)))))

        return recomputed(mlp, x) if x.requires_grad else mlp(x)


_LEANER: dict[type, type] = {
    pvt_v2.Attention: LeanMitAttention,
    pvt_v2.MlpWithDepthwiseConv: LeanMlp,
    vision_transformer.Attention: LeanVitAttention,
    nn.Linear: Linear,
}


def make_lean(model: nn.Module) -> None:
    for module in model.modules():
        if getattr(module, "gate", None) is None:  # a few ViTs gate their attention
            module.__class__ = _LEANER.get(type(module), type(module))
