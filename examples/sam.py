"""Segments a photograph from a point, with visops in Hugging Face's Segment Anything.

visops prepares the frame, upscales in the decoder and makes the masks. The example writes the mask
over the photograph, and compares with PyTorch's steps around the unmodified model, on that point
and on a grid of 64. It exits with 1 if the drawn mask, or the grid's masks together, differ by more
than rounding explains.
"""

from __future__ import annotations

import argparse
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch.nn import functional
from torch.utils.benchmark import Timer
from transformers import SamModel

import visops

LEAST_IOU = {torch.float32: 0.999, torch.bfloat16: 0.99}
GRID_SIDE = 8
CANVAS = 1024
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Ends:
    """Both ends of the model for one frame u8 [1, h, w, 3], by visops and by PyTorch."""

    def __init__(self, frame: torch.Tensor) -> None:
        self.frame, self.size = frame, tuple(frame.shape[1:3])
        self.fitted = [max(int(side * CANVAS / max(self.size) + 0.5), 1) for side in self.size]

    def pixels(self) -> torch.Tensor:
        problem = (
            "preprocess dtype=f32 n=1 h={} w={} size={}x{} ".format(*self.size, *self.fitted)
            + f"canvas={CANVAS} antialias=1 "
            + "mean={},{},{} std={},{},{}".format(*MEAN, *STD)
        )
        return visops.select(problem, self.frame.device)(input=self.frame)

    def masks(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """And their statistics, from logits [n, h, w]."""
        dtype = str(logits.dtype).removeprefix("torch.")
        problem = (
            "mask_postprocess n={} h={} w={} ".format(*logits.shape)
            + f"dtype={dtype} canvas={CANVAS} "
            + "crop={}x{} size={}x{}".format(*self.fitted, *self.size)
        )
        masks, stats = visops.select(problem, logits.device)(input=logits)
        return masks.view(torch.bool), stats

    def reference_pixels(self) -> torch.Tensor:
        x = self.frame.permute(0, 3, 1, 2).float()
        x = functional.interpolate(x, self.fitted, mode="bilinear", antialias=True)
        mean, std = (x.new_tensor(values).view(3, 1, 1) for values in (MEAN, STD))
        padding = 0, CANVAS - self.fitted[1], 0, CANVAS - self.fitted[0]
        return functional.pad((x / 255 - mean) / std, padding)

    def reference_masks(self, logits: torch.Tensor) -> torch.Tensor:
        """One at a time, as each makes two images of floats."""

        def mask(x: torch.Tensor) -> torch.Tensor:
            x = functional.interpolate(x[None, None].float(), CANVAS, mode="bilinear")
            x = x[..., : self.fitted[0], : self.fitted[1]]
            return functional.interpolate(x, self.size, mode="bilinear")[0, 0] > 0

        return torch.stack([mask(each) for each in logits])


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


def iou(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    union = int((ours | theirs).count_nonzero())
    return int((ours & theirs).count_nonzero()) / union if union else 1.0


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
    model = SamModel.from_pretrained(options.model).to(options.device)

    steps = [(i + 0.5) / GRID_SIDE for i in range(GRID_SIDE)]
    points = [[options.point]] + [
        [[x * photo.width, y * photo.height]] for y in steps for x in steps
    ]
    ends = Ends(torch.from_numpy(np.array(photo))[None].to(options.device))
    prompts = torch.tensor([points]) * torch.tensor(ends.fitted[::-1]) / torch.tensor(photo.size)
    unmodified = model.mask_decoder.to(dtype)
    swapped = copy.deepcopy(unmodified)
    swap_upscaling(swapped)
    ours = model.get_image_embeddings(ends.pixels())
    # In bf16 the transformer turns one ulp of the pixels into other masks, so both get ours.
    theirs = model.get_image_embeddings(ends.reference_pixels()) if dtype == torch.float32 else ours

    logits, scores = decoding(model, ours, prompts, dtype)(swapped)
    masks, stats = ends.masks(logits.flatten(0, 2))
    wanted = ends.reference_masks(
        decoding(model, theirs, prompts, dtype)(unmodified)[0].flatten(0, 2)
    )
    choices, best = scores.shape[2], int(scores[0, 0].argmax())
    draw_overlay(photo, masks[best], options.point, options.overlay)
    area, high, low, *box = stats[best].tolist()
    print(
        f"The mask has {area} pixels in the box {box}, and a stability of {high / (low or 1):.3f}"
    )

    candidates = list(map(iou, masks[:choices], wanted[:choices]))
    grid = iou(masks[choices:], wanted[choices:])
    start = "embedding" if theirs is ours else "photograph"
    print(f"IoU with PyTorch's steps and the unmodified model, from the same {start}:")
    for index, agreement in enumerate(candidates):
        role = "drawn" if index == best else "not drawn"
        print(f"  {agreement:.6f} on the point's mask with score {scores[0, 0, index]:.2f}, {role}")
    print(f"  {grid:.6f} on all masks of the grid")
    decode_grid = decoding(model, ours, prompts[:, 1:], dtype)
    before, after = (milliseconds(decode_grid, decoder) for decoder in (unmodified, swapped))
    print(
        f"Decoder on {GRID_SIDE**2} prompts: {before:.2f} ms unmodified, {after:.2f} ms with visops"
    )
    if min(candidates[best], grid) < LEAST_IOU[dtype]:
        sys.exit(f"the masks should agree at an IoU of {LEAST_IOU[dtype]}")


if __name__ == "__main__":
    main()
