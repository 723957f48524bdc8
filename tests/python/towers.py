"""Running visops-model on small seeded towers."""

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
TOWERS = {
    "dinov2": ("dinov2", VIT),
    "dinov2_gated": ("dinov2", VIT | {"use_swiglu_ffn": True, "qkv_bias": False}),
    "dinov2_registers": ("dinov2_with_registers", VIT | {"patch_size": 14}),
    "siglip": ("siglip", VIT | {"intermediate_size": 172, "patch_size": 14}),
    "gemma4": ("gemma4", GEMMA | {"use_clipped_linears": True}),
    "gemma4_apart": ("gemma4", GEMMA | {"use_clipped_linears": True, "shares_input_clips": False}),
    "gemma4_standardised": ("gemma4", GEMMA | {"standardize": True}),
    "qwen2_5_vl": ("qwen2_5_vl", QWEN),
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
