"""argmax or argmin. PyTorch gives i64, so another index type costs it a conversion."""

import torch

from bench.peers import Form, Peer

INDEX_DTYPES = {"i64": torch.int64, "i32": torch.int32, "f32": torch.float32}


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.search = torch.argmax if keys["mode"] == "max" else torch.argmin
        self.extreme = torch.max if keys["mode"] == "max" else torch.min
        self.index = INDEX_DTYPES[keys["index"]]

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return self.search(input, dim=1).to(self.index)

    def _with_values(self, input: torch.Tensor) -> torch.Tensor:
        return self.extreme(input, dim=1).indices.to(self.index)

    def alternatives(self) -> dict[str, Form]:
        return {"values": self._with_values}
