"""index_select, on indices within the table."""

import torch

from bench.peers import Inputs, Peer


class Operator(Peer):
    def structure(self, inputs: Inputs) -> None:
        inputs["index"].random_(len(inputs["table"]))

    def run(
        self, table: torch.Tensor, index: torch.Tensor, addend: torch.Tensor | None = None
    ) -> torch.Tensor:
        rows = table.index_select(0, index)
        return rows if addend is None else rows + addend
