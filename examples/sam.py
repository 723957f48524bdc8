"""Segments a photograph from a point, with visops in Hugging Face's Segment Anything.

It writes the mask over the photograph, and compares the decoder with the unmodified one on that
point and on a grid of 64. It exits with 1 if the drawn mask, or the grid's masks together, differ
by more than rounding explains.
"""

from __future__ import annotations

import argparse
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageOps
from torch.utils.benchmark import Timer
from transformers import SamModel, SamProcessor

import visops

LEAST_IOU = {torch.float32: 0.999, torch.bfloat16: 0.99}
GRID_SIDE = 8


def swap_upscaling(decoder: Any) -> None:
    """Gives a SamMaskDecoder a forward in which one plan does everything after the transformer."""

    @functools.cache
    def plan_for(shape: tuple[int, ...], masks: int) -> visops.Plan:
        n, c, h, w = shape
        weight = decoder.upscale_conv1.weight
        dtype = str(weight.dtype).removeprefix("torch.")
        problem = f"mask_upscale dtype={dtype} layout=nhwc n={n} c={c} h={h} w={w} masks={masks}"
        plan = visops.select(f"{problem} eps={decoder.upscale_layer_norm.eps}", weight.device)
        return plan.bind_checkpoint(decoder.state_dict())

    def forward(
        image_embeddings: torch.Tensor,
        image_positional_embeddings: torch.Tensor,
        sparse_prompt_embeddings: torch.Tensor,
        dense_prompt_embeddings: torch.Tensor,
        multimask_output: bool,
        **options: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        images, prompts = sparse_prompt_embeddings.shape[:2]
        c, h, w = image_embeddings.shape[1:]
        learned = torch.cat([decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = torch.cat([learned.expand(images, prompts, -1, -1), sparse_prompt_embeddings], 2)
        tokens, pixels = decoder.transformer(
            tokens.to(learned.dtype),
            (image_embeddings + dense_prompt_embeddings).repeat_interleave(prompts, 0),
            image_positional_embeddings.repeat_interleave(prompts, 0),
            **options,
        )
        wanted = list(range(1, decoder.num_mask_tokens)) if multimask_output else [0]
        mlps = decoder.output_hypernetworks_mlps
        hyper = torch.stack([mlps[i](tokens[:, :, 1 + i]).flatten(0, 1) for i in wanted], 1)
        # The transformer leaves each pixel's channels side by side, which is NHWC.
        features = pixels.contiguous().view(-1, h, w, c).permute(0, 3, 1, 2)
        logits = plan_for(tuple(features.shape), len(wanted))(input=features, hyper=hyper)
        scores = decoder.iou_prediction_head(tokens[:, :, 0])[:, :, wanted[0] : wanted[-1] + 1]
        return logits.unflatten(0, (images, prompts)), scores

    decoder.forward = forward


def decoding(
    model: Any, embeddings: torch.Tensor, points: torch.Tensor, dtype: torch.dtype
) -> Callable[[Any], Any]:
    """A function that runs a decoder on these prompts, and nothing else."""
    labels = torch.ones(points.shape[:-1], dtype=torch.int, device=embeddings.device)
    prompts = model.prompt_encoder(points.to(embeddings), labels, None, None)
    positions = model.get_image_wide_positional_embeddings()
    tensors = [tensor.to(dtype) for tensor in (embeddings, positions, *prompts)]
    return lambda decoder: decoder(*tensors, True, attention_similarity=None)


def iou(logits: torch.Tensor, others: torch.Tensor) -> float:
    ours, theirs = logits > 0, others > 0
    union = int((ours | theirs).sum())
    return int((ours & theirs).sum()) / union if union else 1.0


def milliseconds(decode: Callable[[Any], Any], decoder: Any) -> float:
    timer = Timer(
        "call()", globals={"call": lambda: decode(decoder)}, num_threads=torch.get_num_threads()
    )
    return 1e3 * float(timer.blocked_autorange(min_run_time=1).median)


def draw_overlay(photo: Image.Image, mask: torch.Tensor, point: list[int], path: str) -> None:
    opacity = Image.fromarray((mask * 140).byte().cpu().numpy())
    picture = Image.composite(Image.new("RGB", photo.size, "dodgerblue"), photo, opacity)
    ImageDraw.Draw(picture).circle(point, max(photo.size) / 100, "yellow", "black")
    picture.save(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("point", nargs=2, type=int, help="x and y in the photograph's pixels")
    parser.add_argument("overlay", help="the picture to write")
    parser.add_argument("--model", default="facebook/sam-vit-base", help="a name or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
    if not all(0 <= at < size for at, size in zip(options.point, photo.size, strict=True)):
        sys.exit(f"the point lies outside the photograph, which is {photo.width}x{photo.height}")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # on by default, even in float32
    dtype = getattr(torch, options.dtype)
    processor = SamProcessor.from_pretrained(options.model)
    model = SamModel.from_pretrained(options.model).to(options.device)

    steps = [(i + 0.5) / GRID_SIDE for i in range(GRID_SIDE)]
    points = [[options.point]] + [
        [[x * photo.width, y * photo.height]] for y in steps for x in steps
    ]
    inputs = processor(images=photo, input_points=[points], return_tensors="pt")
    embeddings = model.get_image_embeddings(inputs["pixel_values"].to(options.device))
    decode_point = decoding(model, embeddings, inputs["input_points"][:, :1], dtype)
    decode_grid = decoding(model, embeddings, inputs["input_points"][:, 1:], dtype)
    unmodified = model.mask_decoder.to(dtype)
    swapped = copy.deepcopy(unmodified)
    swap_upscaling(swapped)

    logits, scores = decode_point(swapped)
    sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
    masks = processor.image_processor.post_process_masks(logits.float(), *sizes)[0][0]
    best = int(scores.argmax())
    draw_overlay(photo, masks[best], options.point, options.overlay)

    candidates = list(map(iou, logits[0, 0], decode_point(unmodified)[0][0, 0]))
    grid = iou(decode_grid(swapped)[0], decode_grid(unmodified)[0])
    print("IoU with the unmodified decoder:")
    for index, agreement in enumerate(candidates):
        role = "drawn" if index == best else "not drawn"
        print(f"  {agreement:.6f} on the point's mask with score {scores[0, 0, index]:.2f}, {role}")
    print(f"  {grid:.6f} on all masks of the grid")
    before, after = (milliseconds(decode_grid, decoder) for decoder in (unmodified, swapped))
    print(
        f"Decoder on {GRID_SIDE**2} prompts: {before:.2f} ms unmodified, {after:.2f} ms with visops"
    )
    if min(candidates[best], grid) < LEAST_IOU[dtype]:
        sys.exit(f"the masks should agree at an IoU of {LEAST_IOU[dtype]}")


if __name__ == "__main__":
    main()
