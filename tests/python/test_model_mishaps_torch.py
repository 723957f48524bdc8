"""What visops-model says of folders, files and options that are wrong."""

import json
import os
import re
import struct
import sys
from pathlib import Path

import pytest
from photographs import Image, photograph
from towers import make_folder, run_on, safetensors, seeded, visops_model

torch = pytest.importorskip("torch")

WEIGHTS = Path("tower/model.safetensors")


def prepare(name="dinov2", **options):
    arguments = seeded.make_arguments(make_folder(name, **options).config, [(6, 6)])
    safetensors.save_file(arguments, "in.safetensors")
    return arguments


def refusal(*words):
    """Its one line. An earlier output is left as it was."""
    Path("out").write_text("earlier")
    words = words or ("--input", "in.safetensors")
    done = visops_model("tower", *words, "--output", "out", "--device", "cpu", status=1)
    assert Path("out").read_text() == "earlier"
    [line] = done.stderr.splitlines()
    return line


def change_json(path, **changes):
    path = Path("tower", path)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.mark.parametrize(
    "name",
    ["dinov2_registers", "siglip", "gemma4", "gemma4_standardised", "qwen2_5_vl", "resnet", "vae"],
)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_each_missing_or_misshapen_tensor_is_named(name, dtype) -> None:
    prepare(name)
    [weights] = Path("tower").glob("*.safetensors")
    tensors = {key: t.clone() for key, t in safetensors.load_file(weights).items()}
    # Later layers repeat the first.
    used = [
        key for key in tensors if not re.search(r"\.[12]\.(?!weight|bias)|mask_token|tracked", key)
    ]
    for key in used:
        tensor, others = tensors[key], {k: t for k, t in tensors.items() if k != key}
        shapes = [
            [*tensor.shape[:i], n + 1, *tensor.shape[i + 1 :]] for i, n in enumerate(tensor.shape)
        ]
        shapes += [tensor.shape[::-1]] if tensor.shape[::-1] != tensor.shape else []
        for wrong in [{}, *({key: torch.zeros(shape)} for shape in shapes or [[5]])]:
            safetensors.save_file(others | wrong, weights)
            assert f"'{key}'" in refusal("--input", "in.safetensors", "--dtype", dtype), (
                wrong and wrong[key].shape
            )


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("dinov2", "model_type", "bert"),
        ("dinov2", "model_type", None),
        ("dinov2", "hidden_act", "mish"),
        ("dinov2", "patch_size", [14, 16]),
        ("dinov2", "num_attention_heads", 5),
        ("dinov2", "hidden_size", -96),
        ("dinov2", "qkv_bias", "yes"),
        ("siglip", "layer_norm_eps", "small"),
        ("gemma4", "num_key_value_heads", 1),
        ("gemma4", "attention_bias", True),
        ("qwen2_5_vl", "rope_scaling", {"factor": 2}),
        ("qwen2_5_vl", "window_size", 14),
        ("qwen2_5_vl", "fullatt_block_indexes", 7),
        ("resnet", "layer_type", "preactivation"),
        ("resnet", "hidden_act", "mish"),
        ("resnet", "hidden_sizes", [32, 0, 128]),
        ("resnet", "hidden_sizes", []),
        ("resnet", "depths", [2, 1]),
        ("resnet", "depths", 9 * [1]),
        ("resnet", "id2label", ["cat"]),
        ("vae", "_class_name", "AutoencoderTiny"),
        ("vae", "act_fn", "mish"),
        ("vae", "norm_num_groups", 16),
        ("vae", "block_out_channels", 64),
        ("vae", "up_block_types", 2 * ["UpDecoderBlock2D"]),
        ("vae", "up_block_types", [*2 * ["UpDecoderBlock2D"], "AttnUpDecoderBlock2D"]),
    ],
)
def test_an_option_that_is_not_implemented_is_named(name, key, value) -> None:
    prepare(name)
    change_json("config.json", **{key: value})
    shown = "missing" if value is None else json.dumps(value, separators=(",", ":"))
    assert f"config.json: {key} is {shown}" in refusal()


def test_other_settings() -> None:
    prepare("gemma4")
    change_json("config.json", num_hidden_layers=2**28)
    assert "'encoder.layers.2." in refusal()
    change_json("config.json", rope_parameters={"rope_type": "yarn"})
    assert 'rope_type is "yarn"' in refusal()
    change_json("config.json", model_type="\x1b[2J\x9b")
    assert not {"\x1b", "\x9b"} & set(refusal())
    Path("tower/config.json").write_text('{"model_type": ')
    assert "config.json: it is not a JSON object" in refusal()
    Path("tower/config.json").unlink()
    assert "config.json: No such file" in refusal()


def test_a_truncated_or_lying_header() -> None:
    prepare()
    whole = WEIGHTS.read_bytes()
    [length] = struct.unpack("<Q", whole[:8])
    header, data = json.loads(whole[8 : 8 + length]), whole[8 + length :]
    key = "layernorm.bias"
    start, end = header[key]["data_offsets"]

    def with_entry(**changes):
        text = json.dumps(header | {key: header[key] | changes}).encode()
        return struct.pack("<Q", len(text)) + text + data

    for content, words in [
        (b"", "it is empty"),
        (whole[:5], "truncated"),
        (whole[:100], "truncated"),
        (whole[:-1], "it is truncated: '"),
        (whole + b"\0", "its header accounts for"),
        (b"\xff" * 8 + whole[8:], "claims a header of 18446744073709551615"),
        (struct.pack("<Q", length - 40) + whole[8:], "not a JSON object"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (with_entry(shape=[97]), f"'{key}': F32 [97] takes 388 bytes"),
        (with_entry(shape=[2**40, 2**40]), f"'{key}': shape"),
        (with_entry(shape=[-96]), f"'{key}': shape"),
        (with_entry(dtype=4), f"'{key}': dtype"),
        (with_entry(data_offsets=[end, start]), f"'{key}': data_offsets"),
        (with_entry(data_offsets=[start - 4, end - 4]), f"'{key}' starts at byte"),
        (with_entry(data_offsets=[2**40, 2**40 + 384]), f"truncated: '{key}'"),
    ]:
        WEIGHTS.write_bytes(content)
        line = refusal()
        assert "model.safetensors: " in line
        assert words in line
    WEIGHTS.write_bytes(with_entry(dtype="F8_E4M3"))
    assert f"'{key}' has a type that visops does not read" in refusal()


def test_a_missing_shard_is_named() -> None:
    prepare(max_shard_size="300KB")
    shard = min(Path("tower").glob("model-*"))
    shard.unlink()
    assert f"{shard}: No such file" in refusal()


def test_a_picture_that_cannot_be_read() -> None:
    prepare()
    for name in ("a.png", "a.jpg", "a.bmp", "a.ppm"):
        Image.fromarray(photograph("coffee.png")).save(name)
        Path(name).write_bytes(Path(name).read_bytes()[:9000])
    os.mkfifo("pipe")
    for path in (
        "a.png",
        "a.jpg",
        "a.bmp",
        "a.ppm",
        "tower/config.json",
        "none.png",
        "tower",
        "pipe",
    ):
        assert refusal("--image", path).startswith(f"visops-model: {path}: ")
    Image.new("RGB", (9, 9)).save("small.png")
    change_json("preprocessor_config.json", resample=0)
    assert "preprocessor_config.json: resample is 0" in refusal("--image", "small.png")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("siglip", "do_pan_and_scan", True),
        ("siglip", "image_grid_pinpoints", [[70, 140]]),
        ("gemma4", "do_resize", False),
        ("resnet", "crop_pct", 1.5),
        ("resnet", "size", {"height": 9, "width": 9}),
        ("resnet", "do_center_crop", True),
        ("qwen2_5_vl", "do_resize", False),
    ],
)
def test_a_processors_step_that_is_not_implemented_is_named(name, key, value) -> None:
    make_folder(name)
    Image.new("RGB", (28, 28)).save("a.png")
    change_json("preprocessor_config.json", **{key: value})
    assert f"preprocessor_config.json: {key} is " in refusal("--image", "a.png")


def test_a_picture_that_would_be_misread() -> None:
    prepare()
    for header, words in [
        (b"P6 0 4 255\n", "it has no pixels"),
        (b"P5 4 4 65535\n", "maximum is not 255"),
        (b"P6\n# 1 1 255\n4 4\n63\n", "maximum is not 255"),
    ]:
        Path("a.pnm").write_bytes(header + bytes(48))
        assert words in refusal("--image", "a.pnm")


@pytest.mark.parametrize(
    ("name", "key", "change", "words"),
    [
        ("dinov2", "pixel_values", lambda t: t[0], "must have 4 axes"),
        ("dinov2", "pixel_values", lambda t: t[:0], "none empty"),
        ("dinov2", "pixel_values", lambda t: t[:, :2], "expected [1, 3, 84, 84]"),
        ("dinov2", "pixel_values", lambda t: t[..., :13], "less than a patch"),
        ("dinov2", "pixel_values", lambda t: t.byte(), "u8"),
        ("gemma4", "pixel_position_ids", lambda t: t * 100, "outside the table"),
        ("gemma4", "pixel_position_ids", lambda t: t + 1, "whole 3"),
        ("gemma4", "pixel_position_ids", lambda t: t * 0 - 1, "only padding"),
        ("gemma4", "pixel_position_ids", lambda t: t.float(), "must be i32 or i64"),
        ("gemma4", "pixel_position_ids", lambda t: t[:, 9:], "but 'pixel_values' is"),
        ("qwen2_5_vl", "image_grid_thw", lambda t: t * 2**40, "more patches"),
        ("qwen2_5_vl", "image_grid_thw", lambda t: t.clamp(max=4), "fewer patches"),
        ("qwen2_5_vl", "image_grid_thw", lambda t: t.clamp(max=5), "multiples of 2"),
        ("resnet", "pixel_values", lambda t: t[:, :2], "expected [1, 3, 6, 6]"),
        ("vae", "z", lambda t: t[0], "must have 4 axes"),
        ("vae", "z", lambda t: t[:, :3], "expected [1, 4, 6, 6]"),
    ],
)
def test_a_wrong_argument_is_named(name, key, change, words) -> None:
    arguments = prepare(name)
    safetensors.save_file(arguments | {key: change(arguments[key]).contiguous()}, "in.safetensors")
    line = refusal()
    assert key in line
    assert words in line
    del arguments[key]
    safetensors.save_file(arguments, "in.safetensors")
    assert f"no tensor '{key}'" in refusal()


def test_usage_and_outputs() -> None:
    arguments = prepare()
    given = ["tower", "--input", "in.safetensors"]
    for words in (
        [],
        given[:1],
        [*given, "x"],
        [*given, "--dtype", "f64"],
        [*given, "--db"],
        ["--x"],
    ):
        assert "--help" in visops_model(*words, status=2).stderr
    assert "none/out: No such" in visops_model(*given, "--output", "none/out", status=1).stderr
    assert "No space" in visops_model(*given, "--output", "/dev/full", status=1).stderr
    assert "none.db" in visops_model(*given, "--db", "none.db", status=1).stderr
    [results] = run_on([arguments])
    first = results["pooler_output"][0, 0]
    assert f"in.safetensors: pooler_output [1, 96] {first:.4f} " in visops_model(*given).stdout


def test_only_some_models_take_or_make_pictures() -> None:
    prepare()
    as_picture = ["tower", "--input", "in.safetensors", "--output", "a.PNG"]
    assert "a.PNG: dinov2 makes no picture" in visops_model(*as_picture, status=1).stderr
    z = prepare("vae_old")["z"]
    assert "[1, 1, 24, 24], but a picture has 3" in visops_model(*as_picture, status=1).stderr
    safetensors.save_file({"z": 1e6 * z}, "in.safetensors")
    assert "'sample' is not finite" in visops_model(*as_picture, "--dtype=f16", status=1).stderr
    assert not list(Path().glob("a.PNG*"))
    Image.new("RGB", (9, 9)).save("a.png")
    assert "a.png: AutoencoderKL takes no picture" in refusal("--image", "a.png")


def test_an_output_replaces_no_input_and_no_other_output() -> None:
    prepare()
    Image.new("RGB", (9, 9)).save("a.png")
    Path("link").symlink_to("in.safetensors")
    given = ["tower", "--image", "a.png", "--input", "in.safetensors", "--output", "out"]
    for path in ("a.png", "link", WEIGHTS, "tower/../tower/config.json"):
        before = Path(path).read_bytes()
        line = visops_model(*given, "--output", path, status=1).stderr
        assert f"{path}: it is one of the files to read" in line
        assert Path(path).read_bytes() == before
    for path in ("out", "./out", "tower/../out"):
        line = visops_model(*given, "--output", path, status=2).stderr
        assert "out is given as --output twice" in line
    assert "only PNG" in visops_model(*given, "--output", "b.JPG", status=2).stderr
    assert not Path("out").exists()


def test_an_output_behind_a_link_stays_whole_and_private() -> None:
    prepare()
    target, given = Path("target"), ["tower", "--input", "in.safetensors", "--output", "link"]
    target.write_bytes(5000 * b"x")
    target.chmod(0o600)
    Path("link").symlink_to(target)
    with_little_room = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh"]
    assert "too large" in visops_model(*given, status=1, within=with_little_room).stderr
    assert target.read_bytes() == 5000 * b"x"
    visops_model(*given)
    assert Path("link").is_symlink()
    assert "pooler_output" in safetensors.load_file(target)
    assert target.stat().st_mode & 0o777 == 0o600


def test_many_pictures_take_the_memory_of_few() -> None:
    make_folder("dinov2")
    Image.new("RGB", (2000, 1500)).save("large.png")
    # A child of this process would start with its peak.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def peak_kib(count):
        words = ["tower", "--device=cpu", *count * ["--image=large.png"]]
        return int(visops_model(*words, within=[sys.executable, "-c", measure]).stdout.split()[-1])

    assert peak_kib(40) < 2 * peak_kib(3)
