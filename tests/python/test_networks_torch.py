"""What visops-model does only for ResNet and the VAE's decoder, and their published weights."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from photographs import NAMES, Image, photograph
from towers import assert_agree, make_folder, run_on, safetensors, seeded, visops_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def download(name, *files):
    hub = pytest.importorskip("huggingface_hub")
    return [Path(hub.hf_hub_download(name, file)).parent for file in ("config.json", *files)][-1]


def assert_16_bits_are_as_close(request, exact, in_pytorch, device, folder):
    for name, dtype in seeded.DTYPES.items():
        [ours] = run_on([request], "--device", device, "--dtype", name, folder=folder)
        errors = [
            seeded.relative_error(each, exact) for each in (*ours.values(), in_pytorch(dtype))
        ]
        assert errors[0] <= 1.1 * errors[1], name


def test_the_published_resnet_names_photographs(device) -> None:
    folder = download("microsoft/resnet-50", "preprocessor_config.json", "model.safetensors")
    model = transformers.ResNetForImageClassification.from_pretrained(folder)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
    pictures = {f"{Path(name).stem}.png": photograph(name) for name in NAMES}
    for path, pixels in pictures.items():
        Image.fromarray(pixels).save(path)
    request = dict(processor(list(pictures.values()), return_tensors="pt"))
    exact = seeded.results_of(model, request)["logits"]
    results = run_on(pictures, "--device", device, folder=folder)
    assert_agree({"logits": torch.cat([each["logits"] for each in results])}, {"logits": exact})

    images = [f"--image={path}" for path in ("coffee.png", "chelsea.png")]
    lines = visops_model(folder, *images, "--device", device).stdout.splitlines()
    assert lines[0] == "coffee.png: 100.0% espresso"
    assert lines[5:] == [
        f"chelsea.png: {100 * share:5.1f}% {model.config.id2label[int(index)]}"
        for share, index in zip(*exact[NAMES.index("chelsea.png")].softmax(0).topk(5), strict=True)
    ]

    def in_pytorch(dtype):
        return seeded.results_of(model.to(device), request, dtype)["logits"]

    assert_16_bits_are_as_close(request, exact, in_pytorch, device, folder)


@pytest.mark.parametrize("stored_as", [torch.float16, torch.bfloat16, torch.float64])
def test_batch_norms_fold_from_any_type_in_any_shard(stored_as) -> None:
    model = make_folder("resnet", dtype=stored_as, max_shard_size="30KB")
    request = seeded.make_arguments(model.config, [(40, 40)])
    assert_agree(*run_on([request], "--device", "cpu"), seeded.results_of(model, request))


@pytest.mark.parametrize("kind", ["multi_label_classification", "regression"])
def test_scores_follow_the_problem_type(kind) -> None:
    model = make_folder("resnet")
    model.config.problem_type = kind
    model.config.save_pretrained("tower")
    Image.fromarray(photograph(NAMES[0])).save("a.png")
    best = run_on(["a.png"], "--device", "cpu")[0]["logits"].max().double()
    score = f"{best:g}" if kind == "regression" else f"{100 * best.sigmoid():5.1f}%"
    lines = visops_model("tower", "--image=a.png", "--device", "cpu").stdout
    assert lines.startswith(f"a.png: {score} LABEL_")


def test_a_resnet_that_cannot_classify_a_picture_says_why() -> None:
    Image.new("RGB", (9, 9)).save("a.png")
    model = make_folder("resnet_basic")
    assert "num_channels" in visops_model("tower", "--image=a.png", status=1).stderr
    model.resnet.save_pretrained("headless")
    assert "no classifier" in visops_model("headless", "--image=a.png", status=1).stderr


def test_an_overflow_of_f16_gives_no_output() -> None:
    request = seeded.make_arguments(make_folder("vae").config, [(3, 5)])
    safetensors.save_file({"z": 1e6 * request["z"]}, "in.safetensors")
    given = ["tower", "--input=in.safetensors", "--output=out"]
    assert "overflows f16" in visops_model(*given, "--dtype=f16", status=1).stderr
    assert not Path("out").exists()
    visops_model(*given, "--dtype=bf16")


@torch.no_grad()
def test_the_published_vae_gives_photographs_back(device) -> None:
    diffusers = pytest.importorskip("diffusers")
    folder = download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
    load = partial(diffusers.AutoencoderKL.from_pretrained, folder, low_cpu_mem_usage=False)
    model = load()
    pixels = np.array([Image.fromarray(photograph(name)).resize((96, 64)) for name in NAMES[:4]])
    z = model.encode(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).latent_dist.mean
    [results] = run_on([{"z": z.contiguous()}], "--device", device, folder=folder)
    assert_agree(results, {"sample": model.decode(z).sample})

    visops_model(folder, "--input=in0.safetensors", "--output=a.png", "--device", device)
    assert np.abs(np.array(Image.open("a.png"), float) - np.vstack(pixels)).mean() < 15

    z = z[..., :3, :4].contiguous()  # as PyTorch's f16 is slow on a CPU

    def in_pytorch(dtype):
        halved = load(torch_dtype=dtype).to(device)
        return halved.decode(z.to(device, dtype)).sample.cpu()

    assert_16_bits_are_as_close({"z": z}, model.decode(z).sample, in_pytorch, device, folder)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"act_fn": "relu", "latent_channels": 16, "use_post_quant_conv": False},
        {"mid_block_add_attention": False, "layers_per_block": 3, "norm_num_groups": 4},
    ],
)
@torch.no_grad()
def test_a_folder_that_diffusers_saves_in_shards(settings, device) -> None:
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    model = diffusers.AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=2 * ("DownEncoderBlock2D",),
        up_block_types=2 * ("UpDecoderBlock2D",),
        **settings,
    )
    model.save_pretrained("tower", max_shard_size="900KB")
    assert Path("tower/diffusion_pytorch_model.safetensors.index.json").exists()
    z = torch.randn(2, model.config.latent_channels, 5, 7)
    assert_agree(*run_on([{"z": z}], "--device", device), {"sample": model.decode(z).sample})


def test_a_batch_becomes_one_tall_picture(device) -> None:
    request = seeded.make_arguments(make_folder("vae").config, 2 * [(3, 5)])
    [results] = run_on([request], "--device", device, "--dtype=f16")
    visops_model(
        "tower", "--input=in0.safetensors", "--output=a.png", "--device", device, "--dtype=f16"
    )
    expected = ((results["sample"].clamp(-1, 1) + 1) * 127.5).round().byte()
    found = np.array(Image.open("a.png"))
    np.testing.assert_array_equal(found, expected.permute(0, 2, 3, 1).flatten(0, 1), strict=True)


def test_the_decoder_holds_two_of_its_largest_values_at_once(device) -> None:
    """So at 1024x1024 in f16, where one has 512 MiB, it leaves a workspace room within 2 GiB."""
    model = seeded.make_tower("AutoencoderKL", block_out_channels=[32, 64, 128, 128])
    seeded.save(model, Path("tower"))
    safetensors.save_file(seeded.make_arguments(model.config, [(8, 8)]), "in.safetensors")
    done = visops_model(
        "tower", "--input=in.safetensors", "--dtype=f16", "--time", "--device", device
    )
    assert int(re.findall(r"live values (\d+)", done.stdout)[0]) == 2 * (64 * 64 * 64 * 2)
