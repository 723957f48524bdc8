"""The decoder of diffusers' AutoencoderKL, written out plainly and saved under its names."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

Module: Any = nn.Module  # which mypy does not see

# Of the attention's weights, since diffusers 0.18 and before it.
SPELLINGS = {
    "new": ("to_q", "to_k", "to_v", "to_out.0"),
    "old": ("query", "key", "value", "proj_attn"),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """By default that of Stable Diffusion."""

    block_out_channels: Sequence[int] = (128, 256, 512, 512)
    layers_per_block: int = 2
    latent_channels: int = 4
    out_channels: int = 3
    norm_num_groups: int = 32
    act_fn: str = "silu"
    use_post_quant_conv: bool = True
    mid_block_add_attention: bool = True
    spelling: str = "new"
    model_type = "AutoencoderKL"


def _conv(inputs: int, outputs: int, kernel: int = 3) -> Any:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


def _norm(config: Config, width: int) -> Any:
    return nn.GroupNorm(config.norm_num_groups, width, 1e-6)


def _holder(**lists: Sequence[Any]) -> Any:
    return nn.ModuleDict({name: nn.ModuleList(modules) for name, modules in lists.items()})


class Residual(Module):  # type: ignore[misc]
    def __init__(self, config: Config, inputs: int, outputs: int) -> None:
        super().__init__()
        self.act = getattr(functional, config.act_fn)
        self.norm1, self.conv1 = _norm(config, inputs), _conv(inputs, outputs)
        self.norm2, self.conv2 = _norm(config, outputs), _conv(outputs, outputs)
        self.conv_shortcut = _conv(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(self.act(self.norm1(x)))
        return self.conv_shortcut(x) + self.conv2(self.act(self.norm2(y)))


class Attention(Module):  # type: ignore[misc]
    stores_scores = False  # which on a GPU is faster at this width, and less exact

    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.group_norm = _norm(config, width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        q, k, v = self.qkv(self.group_norm(x).flatten(2).transpose(1, 2)).chunk(3, -1)
        if self.stores_scores:
            y = (q @ k.mT * c**-0.5).softmax(-1) @ v
        else:
            y = functional.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]
        return x + self.out(y).view(n, h, w, c).permute(0, 3, 1, 2)


class Decoder(Module):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = config.block_out_channels[::-1]
        self.conv_in = _conv(config.latent_channels, widths[0])
        self.mid_block = _holder(
            resnets=[Residual(config, widths[0], widths[0]) for _ in range(2)],
            attentions=[Attention(config, widths[0])] if config.mid_block_add_attention else [],
        )
        self.up_blocks = nn.ModuleList()
        for i, width in enumerate(widths):
            inputs = [widths[max(i - 1, 0)], *config.layers_per_block * [width]]
            upsamplers = [nn.ModuleDict({"conv": _conv(width, width)})] * (i + 1 < len(widths))
            resnets = [Residual(config, each, width) for each in inputs]
            self.up_blocks.append(_holder(resnets=resnets, upsamplers=upsamplers))
        self.conv_norm_out = _norm(config, widths[-1])
        self.conv_out = _conv(widths[-1], config.out_channels)

    def forward(self, z: Tensor) -> Tensor:
        x = self.mid_block.resnets[0](self.conv_in(z))
        for attention in self.mid_block.attentions:
            x = attention(x)
        x = self.mid_block.resnets[1](x)
        for block in self.up_blocks:
            for residual in block.resnets:
                x = residual(x)
            for upsampler in block.upsamplers:
                x = upsampler.conv(functional.interpolate(x, scale_factor=2.0))
        return self.conv_out(functional.silu(self.conv_norm_out(x)))


class Autoencoder(Module):  # type: ignore[misc]
    """With as much of the interface of transformers' models as `seeded` uses."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, latents = config, config.latent_channels
        has_conv = config.use_post_quant_conv
        self.post_quant_conv = _conv(latents, latents, 1) if has_conv else nn.Identity()
        self.decoder = Decoder(config)

    @property
    def device(self) -> torch.device:
        return self.decoder.conv_in.weight.device

    def forward(self, z: Tensor) -> dict[str, Tensor]:
        return {"sample": self.decoder(self.post_quant_conv(z))}

    def save_pretrained(self, folder: Path) -> None:
        settings = dataclasses.asdict(self.config)
        *qkv, out = SPELLINGS[settings.pop("spelling")]
        settings["_class_name"] = self.config.model_type
        settings["up_block_types"] = len(self.config.block_out_channels) * ["UpDecoderBlock2D"]
        tensors: dict[str, Tensor] = {}
        for name, tensor in self.state_dict().items():
            names = [name.replace(".qkv.", f".{each}.") for each in qkv]
            names = names if ".qkv." in name else [name.replace(".out.", f".{out}.")]
            tensors |= dict(zip(names, map(torch.clone, tensor.chunk(len(names))), strict=True))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(settings), "utf-8")
        save_file(tensors, folder / "diffusion_pytorch_model.safetensors")
