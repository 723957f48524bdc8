"""visops-model against the Python models."""

import json
import re
from pathlib import Path

import pytest
from photographs import Image, photograph
from towers import TOWERS, assert_agree, make_folder, run_on, safetensors, seeded, visops_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

DTYPES = seeded.DTYPES


def requests_for(model):
    """Of several sizes and batches, with cut windows, padding, and pixels beyond the last patch."""
    kind = model.config.model_type
    if "gemma" in kind:
        grids = [[(6, 9), (12, 6), (3, 3)], [(3, 3)], [(15, 12)]]
    elif "qwen" in kind:
        grids = [[(10, 18), (2, 4), (8, 8)], [(2, 2)], [(20, 12)]]
    elif kind == "resnet":
        grids = [[(64, 64)] * 8, [(1, 1)], [(37, 131)] * 2]
    elif kind == "AutoencoderKL":
        grids = [[(8, 8)] * 3, [(1, 2)], [(5, 19)] * 2]
    else:
        grids = [[(5, 5)] * 8, [(1, 1)], [(3, 11)] * 2]
    requests = [seeded.make_arguments(model.config, each) for each in grids]
    if "qwen" in kind:
        requests[0]["image_grid_thw"][2] = torch.tensor([2, 4, 8])  # a video
    elif "gemma" not in kind and kind not in seeded.NETWORKS:
        requests[2]["pixel_values"] = requests[2]["pixel_values"][..., 5:, 3:].contiguous()
    return requests


@pytest.mark.parametrize("name", TOWERS)
def test_one_program_agrees_at_every_size_in_f32(name, device) -> None:
    model = make_folder(name)
    requests = requests_for(model)
    for request, results in zip(requests, run_on(requests, "--device", device), strict=True):
        assert_agree(results, seeded.results_of(model, request))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TOWERS)
def test_16_bits_are_as_close_as_pytorchs(name, dtype, device) -> None:
    model = make_folder(name, dtype=torch.bfloat16 if "gemma" in name else torch.float32)
    request = requests_for(model)[0]
    exact = seeded.results_of(model, request)
    theirs = seeded.results_of(model.to(device), request, DTYPES[dtype])
    [ours] = run_on([request], "--device", device, "--dtype", dtype)
    for key, wanted in exact.items():
        error = seeded.relative_error(ours[key], wanted)
        assert 1e-5 < error <= 1.1 * seeded.relative_error(theirs[key], wanted), key


def test_the_real_dinov2_on_photographs(device) -> None:
    hub = pytest.importorskip("huggingface_hub")
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        folder = Path(hub.hf_hub_download("facebook/dinov2-small", file)).parent
    model = transformers.Dinov2Model.from_pretrained(folder)
    processor = transformers.BitImageProcessorPil.from_pretrained(folder)
    pictures = {f"{name}.png": photograph(name) for name in ("astronaut.png", "rocket.jpg")}
    for path, pixels in pictures.items():
        Image.fromarray(pixels).save(path)
    requests = [dict(processor(pixels, return_tensors="pt")) for pixels in pictures.values()]
    exact = [seeded.results_of(model, request) for request in requests]
    for results, wanted in zip(
        run_on(pictures, "--device", device, folder=folder), exact, strict=True
    ):
        assert_agree(results, wanted)
    for name, dtype in DTYPES.items():
        [ours] = run_on(requests[:1], "--device", device, "--dtype", name, folder=folder)
        theirs = seeded.results_of(model.to(device), requests[0], dtype)
        errors = [
            seeded.relative_error(results["last_hidden_state"], exact[0]["last_hidden_state"])
            for results in (ours, theirs)
        ]
        assert errors[0] <= 1.1 * errors[1], name


PROCESSORS = {
    "dinov2": lambda: transformers.BitImageProcessorPil(
        size={"shortest_edge": 77}, crop_size={"height": 56, "width": 70}, rescale_factor=1 / 200
    ),
    "dinov2_gated": lambda: transformers.ViTImageProcessorPil(size={"height": 238, "width": 252}),
    "siglip": lambda: transformers.SiglipImageProcessorPil(
        size={"height": 70, "width": 70}, resample=2
    ),
    "gemma4": lambda: transformers.Gemma4ImageProcessorPil(patch_size=4, max_soft_tokens=70),
    "qwen2_5_vl": lambda: transformers.Qwen2VLImageProcessorPil(min_pixels=9000, max_pixels=50000),
    "resnet": lambda: transformers.ConvNextImageProcessorPil(
        size={"shortest_edge": 50}, crop_pct=0.9
    ),
    "resnet_v1": transformers.ConvNextImageProcessorPil,
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_pictures_of_every_kind_go_through_the_folders_processor(name, device) -> None:
    model, processor = make_folder(name), PROCESSORS[name]()
    processor.save_pretrained("tower")
    whole = Image.fromarray(photograph("coffee.png"))
    rgba = whole.crop((0, 0, 131, 240)).convert("RGBA")
    rgba.putalpha(90)
    pictures = {
        "rgb.bmp": whole,
        "grey.png": whole.crop((100, 100, 161, 150)).convert("L"),
        "rgba.png": rgba,
        "tiny.ppm": whole.crop((200, 200, 202, 203)),
        "palette.gif": whole.crop((0, 0, 99, 77)),
        "palette.png": whole.crop((0, 0, 210, 154)).convert("P"),
    }
    for path, picture in pictures.items():
        picture.save(path)
    for path, results in zip(pictures, run_on(pictures, "--device", device), strict=True):
        given = processor(Image.open(path).convert("RGB"), return_tensors="pt")
        request = {
            key.replace("image_position", "pixel_position"): tensor
            for key, tensor in given.items()
            if not key.startswith("num_")
        }
        assert_agree(results, seeded.results_of(model, request))


def test_a_jpeg_is_read_nearly_as_pillow_reads_it() -> None:
    make_folder("dinov2")
    Image.fromarray(photograph("coffee.png")).save("a.jpg", quality=90, progressive=True)
    Image.open("a.jpg").save("a.png")
    assert_agree(*run_on(["a.jpg", "a.png"], "--device", "cpu"), limit=0.02)


@pytest.mark.parametrize("endian", "<>")
def test_a_jpeg_is_turned_upright(endian) -> None:
    make_folder("dinov2")
    picture = Image.fromarray(photograph("coffee.png")).resize((90, 60))
    paths = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x10F: "a camera", 0x112: orientation})
        paths += [f"{orientation}.jpg", f"{orientation}.png"]
        picture.save(paths[-2], quality=95, subsampling=0, exif=exif)
        transformers.image_utils.load_image(paths[-2]).save(paths[-1])
    results = run_on(paths, "--device", "cpu")
    for ours, theirs in zip(results[::2], results[1::2], strict=True):
        assert_agree(ours, theirs, limit=0.01)


def test_cmyk_and_16_bits_are_read_as_rgb_bytes() -> None:
    make_folder("dinov2")
    picture = Image.fromarray(photograph("coffee.png"))
    picture.convert("CMYK").save("cmyk.jpg", quality=95)
    Image.open("cmyk.jpg").convert("RGB").save("rgb.png")
    grey = photograph("coffee.png")[..., 1]
    Image.fromarray(grey.astype("uint16") * 256 + 99).save("16.png")
    Image.fromarray(grey).save("8.png")
    results = run_on(["cmyk.jpg", "rgb.png", "16.png", "8.png"], "--device", "cpu")
    assert_agree(*results[:2], limit=0.01)
    assert_agree(*results[2:])


@pytest.mark.parametrize(
    ("name", "whole", "prefix"),
    [
        ("gemma4", "gemma4", "model.vision_tower."),
        ("qwen2_5_vl", "qwen2_5_vl", "visual."),
        ("siglip", "gemma3", "vision_tower.vision_model."),
    ],
)
def test_a_multimodal_model_in_shards_lends_its_tower(name, whole, prefix) -> None:
    model = make_folder(name, max_shard_size="100KB")
    index = Path("tower/model.safetensors.index.json")
    shards = set(json.loads(index.read_text())["weight_map"].values())
    assert len(shards) > 2
    weight_map = {}
    for shard in shards:
        tensors = safetensors.load_file(f"tower/{shard}")
        tensors = {
            prefix + key.removeprefix("vision_model."): t.clone() for key, t in tensors.items()
        }
        # An odd count of a type that visops lacks, as in a quantised language model.
        tensors[f"language_model.{shard}"] = torch.ones(3, dtype=torch.int8)
        safetensors.save_file(tensors, f"tower/{shard}")
        weight_map |= dict.fromkeys(tensors, shard)
        Path("tower", shard).rename(f"blob-{shard}")  # as in the hub's cache
        Path("tower", shard).symlink_to(f"../blob-{shard}")
    weight_map["lm_head.weight"] = "never-downloaded.safetensors"
    index.write_text(json.dumps({"weight_map": weight_map}))
    config = Path("tower/config.json")
    nested = {"model_type": whole, "vision_config": json.loads(config.read_text())}
    config.write_text("\ufeff" + json.dumps(nested, indent=1).replace("\n", "\r\n"), "utf-8")
    request = requests_for(model)[0]
    assert_agree(*run_on([request], "--device", "cpu"), seeded.results_of(model, request))


def test_the_workload_tunes_every_step(tuner, device) -> None:
    model = make_folder("dinov2")
    requests = requests_for(model)[::2]
    run_on(requests, "--device", device)
    command = [
        "tower",
        "--input",
        "in0.safetensors",
        "--input",
        "in1.safetensors",
        "--device",
        device,
    ]
    workload = visops_model(*command, "--workload").stdout
    assert "linear dtype=f32 rows=22..408 in=96 out=288 bias=1\n" in workload

    def sources(*options):
        return set(
            re.findall(
                r"\d  (default|tuned|borrowed) ", visops_model(*command, "--time", *options).stdout
            )
        )

    assert sources() == {"default"}
    tuner.run("tune", "-", "--db", "a.db", "--device", device, "--largest", stdin=workload)
    assert sources("--db", "a.db") == {"tuned"}
    for request, results in zip(
        requests, run_on(requests, "--device", device, "--db", "a.db"), strict=True
    ):
        assert_agree(results, seeded.results_of(model, request))
