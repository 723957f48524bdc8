"""The Python models with seeded weights, their arguments, and their results."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.towers import decoder

Tensors = dict[str, torch.Tensor]
Grids = Sequence[tuple[int, int]]  # each image's rows and columns of patches, or else of pixels

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
NETWORKS = {"resnet": "logits", "AutoencoderKL": "sample"}  # the convolutional ones, and results
_CLASSES = {
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "siglip": "SiglipVisionModel",
    "gemma4": "Gemma4VisionModel",
    "resnet": "ResNetForImageClassification",
}


def _classes(kind: str) -> tuple[Any, Any]:
    """Of the configuration and the model. transformers takes seconds to import."""
    if kind == "AutoencoderKL":
        return decoder.Config, decoder.Autoencoder
    import transformers

    transformers.logging.disable_progress_bar()
    if kind == "qwen2_5_vl":
        from transformers.models.qwen2_5_vl import configuration_qwen2_5_vl, modeling_qwen2_5_vl

        return (
            configuration_qwen2_5_vl.Qwen2_5_VLVisionConfig,
            modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel,
        )
    model_class = getattr(transformers, _CLASSES[kind])
    return model_class.config_class, model_class


def make_config(kind: str, **settings: Any) -> Any:
    settings.pop("shares_input_clips", None)
    return _classes(kind)[0](**settings)


def _draw(name: str, tensor: torch.Tensor, shares_input_clips: bool) -> torch.Tensor:
    """Unlike transformers' own start, it makes every tensor matter to the result."""
    noise = torch.randn_like(tensor)
    if name.endswith(("_min", "_max")):
        is_shared = shares_input_clips and "input" in name
        return (-1 if name.endswith("min") else 1) * (2.5 + noise.tanh() * (not is_shared))
    if name.endswith(("q_norm.weight", "k_norm.weight")):  # as the scores are not scaled
        return (1 + 0.1 * noise) * len(tensor) ** -0.25
    if tensor.dim() == 1:
        return 0.1 * noise + (not name.endswith(("bias", "mean")))
    is_table = "position" in name or name.endswith(("token", "tokens", "probe"))
    return noise * (0.3 if is_table else tensor[0].numel() ** -0.5)


def make_tower(
    kind: str, device: str = "cpu", shares_input_clips: bool = True, **settings: Any
) -> Any:
    """In f32. Gemma's output clips always differ from projection to projection."""
    config_class, model_class = _classes(kind)
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        model = model_class(config_class(**settings)).eval()
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(_draw(name, tensor, shares_input_clips))
    return model


def make_arguments(config: Any, grids: Grids) -> Tensors:
    """Only Gemma and Qwen take images of several sizes at once."""
    generator = torch.Generator().manual_seed(sum(h * w for h, w in grids))
    if config.model_type == "resnet":
        shape = len(grids), config.num_channels, *grids[0]
        return {"pixel_values": torch.randn(shape, generator=generator)}
    if config.model_type == "AutoencoderKL":
        return {
            "z": torch.randn(len(grids), config.latent_channels, *grids[0], generator=generator)
        }
    patch, counts = config.patch_size, [h * w for h, w in grids]
    if "qwen" in config.model_type:
        features = 3 * config.temporal_patch_size * patch**2
        return {
            "pixel_values": torch.randn(sum(counts), features, generator=generator),
            "image_grid_thw": torch.tensor([(1, *grid) for grid in grids]),
        }
    if "gemma" in config.model_type:
        positions = torch.full((len(grids), max(counts), 2), -1)
        for image, (h, w) in zip(positions, grids, strict=True):
            image[: h * w] = torch.cartesian_prod(torch.arange(h), torch.arange(w)).flip(1)
        pixels = torch.rand(len(grids), max(counts), 3 * patch**2, generator=generator)
        return {"pixel_values": pixels, "pixel_position_ids": positions}
    h, w = grids[0]
    return {"pixel_values": torch.randn(len(grids), 3, h * patch, w * patch, generator=generator)}


def save(model: Any, folder: Path, dtype: torch.dtype = torch.float32, **options: Any) -> None:
    """The model keeps its weights in f32, but rounded as the file has them."""
    stored = _in_dtype(model, dtype)
    stored.save_pretrained(folder, **options)
    model.load_state_dict(stored.state_dict())


def _in_dtype(model: Any, dtype: torch.dtype) -> Any:
    """As from_pretrained gives it: rotary frequencies are not stored, and stay in f32."""
    converted = copy.deepcopy(model)
    for tensor in converted.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.to(dtype) if tensor.is_floating_point() else tensor.data
    return converted


def results_of(model: Any, arguments: Tensors, dtype: torch.dtype = torch.float32) -> Tensors:
    """Those that visops-model has, in f32 on the CPU."""
    kind = model.config.model_type
    given: dict[str, Any] = {name: tensor.to(model.device) for name, tensor in arguments.items()}
    names = ["last_hidden_state", "pooler_output"]
    if "qwen" in kind:
        given = {"hidden_states": given["pixel_values"], "grid_thw": given["image_grid_thw"]}
        names = ["pooler_output"]
    if kind in NETWORKS:
        given, names = {name: tensor.to(dtype) for name, tensor in given.items()}, [NETWORKS[kind]]
    if "siglip" in kind:
        given["interpolate_pos_encoding"] = True
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = _in_dtype(model, dtype)(**given)
    found = {name: results[name] for name in names if results.get(name) is not None}
    form = {"copy": True, "memory_format": torch.contiguous_format}  # as safetensors needs
    return {name: tensor.to("cpu", torch.float32, **form) for name, tensor in found.items()}


def relative_error(result: torch.Tensor, exact: torch.Tensor) -> float:
    if result.shape != exact.shape:
        raise ValueError(f"a result has the shape {list(result.shape)}, not {list(exact.shape)}")
    return float((result.double() - exact.double()).norm() / exact.double().norm())
