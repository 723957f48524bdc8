"""Windows as a batch of sequences, with the relative bias as a mask or as further columns."""

import functools

import torch
from torch.nn import functional

from bench.peers import Form, Inputs, Peer
from bench.peers._tokens import BACKENDS, attend, with_backend


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.grid = int(keys["h"]), int(keys["w"])
        sides = [int(side) for side in keys["window"].split("x")]
        self.rows, self.columns = sides[0] or self.grid[0], sides[-1] or self.grid[1]
        self.padding = -self.grid[0] % self.rows, -self.grid[1] % self.columns
        self.scale = float(keys["scale"]) or int(keys["width"]) ** -0.5
        self.is_relative = keys["relative"] == "1"
        if any(self.padding) and keys["edge"] == "cut":
            raise RuntimeError("the peer needs whole windows, or edge=fill")

    def _windows(self, grid: torch.Tensor, fill: torch.Tensor | None) -> torch.Tensor:
        """[windows, rows, columns, heads, width]"""
        if any(self.padding):
            grid = functional.pad(grid, (0, 0, 0, 0, 0, self.padding[1], 0, self.padding[0]))
            if fill is not None:
                grid[:, self.grid[0] :], grid[:, :, self.grid[1] :] = fill, fill
        cut = grid.unflatten(2, (-1, self.columns)).unflatten(1, (-1, self.rows))
        return cut.transpose(2, 3).flatten(0, 2)

    def _grid(self, windows: torch.Tensor) -> torch.Tensor:
        h, w = self.grid
        counts = (h + self.padding[0]) // self.rows, (w + self.padding[1]) // self.columns
        cut = windows.unflatten(1, (self.rows, self.columns)).unflatten(0, (-1, *counts))
        return cut.transpose(2, 3).flatten(3, 4).flatten(1, 2)[:, :h, :w].contiguous()

    def structure(self, inputs: Inputs) -> None:
        """The bias is then about as large as the scores."""
        for name in inputs.keys() & {"rel_h", "rel_w"}:
            inputs[name] *= 0.1

    def convert(self, inputs: Inputs) -> Inputs:
        """A table becomes [query's place, key's place, width]."""
        converted = dict(inputs)
        for name, side in (("rel_h", self.rows), ("rel_w", self.columns)):
            if name in inputs:
                places = torch.arange(side, device=inputs[name].device)
                converted[name] = inputs[name][places[:, None] - places + side - 1]
        return converted

    def _with_columns(
        self, qkv: list[torch.Tensor], down: torch.Tensor, across: torch.Tensor
    ) -> torch.Tensor:
        q, k, v = qkv
        rows, columns = (
            torch.eye(n, dtype=q.dtype, device=q.device) for n in (self.rows, self.columns)
        )
        marks = torch.cat(
            [rows.repeat_interleave(self.columns, 0), columns.repeat(self.rows, 1)], 1
        )
        q = torch.cat([q * self.scale, down, across], 3)
        k = torch.cat([k, marks[:, None].expand(len(k), -1, k.shape[2], -1)], 3)
        padding = (0, -q.shape[3] % 32)
        return attend(functional.pad(q, padding), functional.pad(k, padding), v, scale=1.0)

    def run(self, as_columns: bool = False, **given: torch.Tensor) -> torch.Tensor:
        cut = [self._windows(given[name], given.get(f"pad_{name}")) for name in "qkv"]
        qkv = [each.flatten(1, 2) for each in cut]
        if not self.is_relative:
            return self._grid(attend(*qkv, scale=self.scale))
        down, across = (
            torch.einsum(f"byxhd,{axis}kd->byxhk", cut[0], given[table]).flatten(1, 2)
            for axis, table in (("y", "rel_h"), ("x", "rel_w"))
        )
        if as_columns:
            return self._grid(self._with_columns(qkv, down, across))
        mask = (down[..., None] + across[..., None, :]).flatten(3).transpose(1, 2)
        return self._grid(attend(*qkv, attn_mask=mask, scale=self.scale))

    def alternatives(self) -> dict[str, Form]:
        if self.device != "cuda":
            return {}
        if not self.is_relative:
            return {name: with_backend(self.run, name) for name in BACKENDS}
        columns = functools.partial(self.run, as_columns=True)
        return {
            "mask": with_backend(self.run, "efficient"),
            "columns": with_backend(columns, "cudnn"),
        }

    def compiled_forms(self) -> dict[str, Form]:
        """On CUDA, `run` is one of the others."""
        return {name: form for name, form in self.forms().items() if name or self.device != "cuda"}
