"""The steps of preprocess in PyTorch, before and after the resizing."""

import torch
from torch.nn import functional

from bench.peers._images import DTYPES, MEMORY_FORMATS
from bench.peers._resize import sides

LUMA_SHARES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}  # of red and blue


def _per_channel(text: str) -> list[float]:
    return ([float(x) for x in text.split(",")] * 3)[:3]


class Frames:
    def __init__(self, keys: dict[str, str]) -> None:
        self.keys = keys
        self.size, self.canvas, self.offset = (sides(keys[k]) for k in ("size", "canvas", "offset"))
        self.fill, self.mean, self.std = (_per_channel(keys[k]) for k in ("fill", "mean", "std"))
        self.reverses = keys["order"] == "bgr"
        self.dtype = (DTYPES | {"u8": torch.uint8})[keys["dtype"]]
        (height, width), (top, left) = self.size, self.offset
        self.margins = (left, self.canvas[1] - left - width, top, self.canvas[0] - top - height)

    def constants(self) -> torch.Tensor:
        """Each channel's gain, bias and fill."""
        mean, std, fill = torch.tensor([self.mean, self.std, self.fill], dtype=torch.float64)
        return torch.stack([1 / (255 * std), -mean / std, fill]).view(3, 3, 1, 1)

    def from_nv12(self, luma: torch.Tensor, chroma: torch.Tensor, axis: int) -> torch.Tensor:
        """From floats. The colours lie along `axis`."""
        red, blue = LUMA_SHARES[self.keys["matrix"]]
        swing = 2.0
        if self.keys["range"] == "limited":
            luma = luma.clamp(min=16) if self.keys["matrix"] == "bt601" else luma
            luma, swing = (luma - 16) * (255 / 219), 2 * 255 / 224
        u, v = (chroma - 128).repeat_interleave(2, 1).repeat_interleave(2, 2).unbind(3)
        to_blue, to_red, green = swing * (1 - blue), swing * (1 - red), 1 - red - blue
        less_green = to_blue * blue / green * u + to_red * red / green * v
        colours = [luma + to_red * v, luma - less_green, luma + to_blue * u]
        return torch.stack(colours, axis).clamp(0, 255)

    def planes(self, input: torch.Tensor) -> torch.Tensor:
        """A view [n, 1 or 3, h, w] of frames other than NV12."""
        return input[:, None] if input.dim() == 3 else input[..., :3].permute(0, 3, 1, 2)

    def crop(self, x: torch.Tensor) -> torch.Tensor:
        left, right, top, bottom = (max(-margin, 0) for margin in self.margins)
        return x[..., top : self.size[0] - bottom, left : self.size[1] - right]

    def finish(self, x: torch.Tensor, constants: torch.Tensor) -> torch.Tensor:
        """From the cropped levels. With constants in f64, the result is in f64 too."""
        x = x.flip(1) if self.reverses else x.expand(-1, 3, -1, -1)
        if self.dtype == torch.uint8:
            x = x if x.dtype == torch.uint8 else x.clamp(0, 255).round()
        else:
            x = torch.addcmul(constants[1], x.to(constants.dtype), constants[0])
        x = x.to(torch.float64 if constants.dtype == torch.float64 else self.dtype)
        return self._arrange(self._pad(x, constants[2]))

    def _pad(self, x: torch.Tensor, fill: torch.Tensor) -> torch.Tensor:
        padding = [max(margin, 0) for margin in self.margins]
        if not any(padding):
            return x
        if len(set(self.fill)) == 1:
            return functional.pad(x, padding, value=self.fill[0])
        is_inside = functional.pad(torch.ones_like(x[0, 0], dtype=torch.bool), padding)
        return torch.where(is_inside, functional.pad(x, padding), fill.to(x.dtype))

    def _arrange(self, x: torch.Tensor) -> torch.Tensor:
        side, merge, repeat = (int(self.keys[key]) for key in ("patch", "merge", "repeat"))
        if not side:
            return x.contiguous(memory_format=MEMORY_FORMATS[self.keys["layout"]])
        down, across = (extent // side // merge for extent in self.canvas)
        x = x.reshape(-1, 3, 1, down, merge, side, across, merge, side)
        features = (2, 5, 8, 1) if self.keys["patch_order"] == "hwc" else (1, 2, 5, 8)
        x = x.expand(-1, -1, repeat, *x.shape[3:]).permute(0, 3, 6, 4, 7, *features)
        return x.reshape(len(x), -1, 3 * repeat * side * side)
