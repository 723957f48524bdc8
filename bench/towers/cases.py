"""The models that are timed, at their published sizes, and their folders."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from bench.towers import seeded


@dataclass(frozen=True)
class Tower:
    kind: str
    grid: tuple[int, int]  # of an image's patches, or for a convolutional network its pixels
    batch: int = 1
    settings: dict[str, Any] = field(default_factory=dict)  # where they are not transformers' own
    stored_as: torch.dtype = torch.bfloat16

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1] + (self.kind == "dinov2")

    @property
    def is_network(self) -> bool:
        return self.kind in seeded.NETWORKS

    @property
    def dtype(self) -> str:
        """On a GPU."""
        return "f16" if self.is_network else "bf16"


_DINO = {"image_size": 518}
_SO400M = {
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "image_size": 384,
    "patch_size": 14,
}
_E4B = {"use_clipped_linears": True}
_IMAGENET = {"num_labels": 1000}

MODELS = {
    "model_dino_one": Tower("dinov2", (16, 16), 1, _DINO, torch.float32),
    "model_dino_32": Tower("dinov2", (16, 16), 32, _DINO, torch.float32),
    "model_siglip": Tower("siglip", (27, 27), 1, _SO400M),
    "model_gemma": Tower("gemma4", (42, 60), 1, _E4B),
    "model_gemma_apart": Tower("gemma4", (42, 60), 1, _E4B | {"shares_input_clips": False}),
    "model_qwen": Tower("qwen2_5_vl", (32, 152), 1, {"hidden_size": 1280}),
    "model_vae": Tower("AutoencoderKL", (64, 64), 1, {}, torch.float32),
    "model_vae_256": Tower("AutoencoderKL", (32, 32), 1, {}, torch.float32),
    "model_resnet_1": Tower("resnet", (224, 224), 1, _IMAGENET, torch.float32),
    "model_resnet_32": Tower("resnet", (224, 224), 32, _IMAGENET, torch.float32),
}
# By study and kind of device.
STUDIED = {
    ("towers", "cuda"): [name for name, model in MODELS.items() if not model.is_network],
    ("towers", "cpu"): ["model_dino_one"],
    ("networks", "cuda"): ["model_vae", "model_resnet_1", "model_resnet_32"],
    ("networks", "cpu"): ["model_resnet_1", "model_vae_256"],
}


def make_folder(tower: Tower, folder: Path, device: str) -> tuple[Any, seeded.Tensors]:
    """With the arguments in in.safetensors. Gives the model and those."""
    model = seeded.make_tower(tower.kind, device, **tower.settings)
    seeded.save(model, folder, tower.stored_as)
    arguments = seeded.make_arguments(model.config, tower.batch * [tower.grid])
    save_file(arguments, folder / "in.safetensors")
    return model, arguments
