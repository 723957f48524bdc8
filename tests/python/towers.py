"""Running visops-model on small seeded models."""

import os
import subprocess
from pathlib import Path

import pytest

pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
seeded = pytest.importorskip("bench.towers.seeded")

VIT = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 70}
GEMMA = {
    "hidden_size": 96,
    "intermediate_size": 200,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 24,
    "patch_size": 4,
    "position_embedding_size": 64,
}
QWEN = {
    "hidden_size": 160,
    "intermediate_size": 214,
    "depth": 3,
    "num_heads": 2,
    "out_hidden_size": 72,
    "fullatt_block_indexes": [1],
}
RESNET = {
    "embedding_size": 24,
    "hidden_sizes": [32, 72, 128],
    "depths": [2, 1, 2],
    "num_labels": 90,
}
VAE = {"block_out_channels": [16, 40, 64], "layers_per_block": 1, "norm_num_groups": 8}
TOWERS = {
    "dinov2": ("dinov2", VIT),
    "dinov2_gated": ("dinov2", VIT | {"use_swiglu_ffn": True, "qkv_bias": False}),
    "dinov2_registers": ("dinov2_with_registers", VIT | {"patch_size": 14}),
    "siglip": ("siglip", VIT | {"intermediate_size": 172, "patch_size": 14}),
    "gemma4": ("gemma4", GEMMA | {"use_clipped_linears": True}),
    "gemma4_apart": ("gemma4", GEMMA | {"use_clipped_linears": True, "shares_input_clips": False}),
    "gemma4_standardised": ("gemma4", GEMMA | {"standardize": True}),
    "qwen2_5_vl": ("qwen2_5_vl", QWEN),
    "resnet": ("resnet", RESNET),
    "resnet_v1": (
        "resnet",
        RESNET | {"downsample_in_bottleneck": True, "downsample_in_first_stage": True},
    ),
    "resnet_basic": (
        "resnet",
        RESNET
        | {"layer_type": "basic", "embedding_size": 32, "hidden_act": "silu", "num_channels": 1},
    ),
    "vae": ("AutoencoderKL", VAE),
    "vae_old": ("AutoencoderKL", VAE | {"spelling": "old", "act_fn": "relu", "out_channels": 1}),
    "vae_bare": (
        "AutoencoderKL",
        VAE
        | {"latent_channels": 16, "use_post_quant_conv": False, "mid_block_add_attention": False},
    ),
}


def make_folder(name, folder="tower", **options):
    kind, settings = TOWERS[name]
    model = seeded.make_tower(kind, **settings)
    seeded.save(model, Path(folder), **options)
    return model


def visops_model(*words, status=0, within=()):
    done = subprocess.run(
        [*within, Path(os.environ["VISOPS_LIBRARY"]).with_name("visops-model"), *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done


def run_on(requests, *options, folder="tower"):
    """A request is a picture's path, or tensors. All go through one process."""
    words = []
    for i, request in enumerate(requests):
        if isinstance(request, dict):
            safetensors.save_file(request, f"in{i}.safetensors")
        source = (
            ["--input", f"in{i}.safetensors"] if isinstance(request, dict) else ["--image", request]
        )
        words += [*source, "--output", f"out{i}.safetensors"]
    visops_model(folder, *words, *options)
    return [safetensors.load_file(f"out{i}.safetensors") for i in range(len(requests))]


def assert_agree(results, exact, limit=1e-4):
    assert results.keys() == exact.keys()
    for name, tensor in results.items():
        assert seeded.relative_error(tensor, exact[name]) < limit, name
