"""The turn of each pair in f32, after any norm."""

import functools

import torch

from bench.peers import Form, Inputs, Peer


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        width = int(keys["width"])
        self.span = {"halves": width // 2, "quarters": width // 4, "adjacent": 1}[keys["pairing"]]
        self.eps = float(keys["eps"])
        self.parts, self.turned = int(keys["parts"]), int(keys["turned"])

    def structure(self, inputs: Inputs) -> None:
        angles = 3 * inputs["cos"]
        inputs["cos"].copy_(angles.cos())
        inputs["sin"].copy_(angles.sin())

    def run(
        self,
        input: torch.Tensor,
        cos: torch.Tensor,
        sin: torch.Tensor,
        gamma: torch.Tensor | None = None,
        partners: str | None = None,
    ) -> torch.Tensor:
        parts = list(input.to(cos.dtype).chunk(self.parts, 1))
        for i in range(self.parts):
            x = parts[i]
            if gamma is not None:
                own = gamma.chunk(self.turned)[i].to(x.dtype) if i < self.turned else None
                x = torch.nn.functional.rms_norm(x, x.shape[-1:], own, self.eps)
            parts[i] = (self.turn(x, cos, sin, partners) if i < self.turned else x).to(input.dtype)
        return torch.cat(parts, 1) if self.parts > 1 else parts[0]

    def turn(
        self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, partners: str | None
    ) -> torch.Tensor:
        pairs = x.unflatten(2, (-1, 2, self.span))
        if partners:
            cos, sin = (table.view(len(table), 1, -1, 1, self.span) for table in (cos, sin))
            if partners == "flipped":
                turned = pairs.flip(3) * (2 * torch.arange(2, device=x.device)[:, None] - 1)
            else:
                turned = torch.cat([-pairs[:, :, :, 1:], pairs[:, :, :, :1]], 3)
            return (pairs * cos + turned * sin).flatten(2)
        a, b = pairs.unbind(3)
        cos, sin = (table.view(len(table), 1, -1, self.span) for table in (cos, sin))
        return torch.stack([a * cos - b * sin, b * cos + a * sin], 3).flatten(2)

    def alternatives(self) -> dict[str, Form]:
        return {name: functools.partial(self.run, partners=name) for name in ("flipped", "joined")}
