"""What gru and rnn share: PyTorch's modules, which run on cuDNN where there is a GPU."""

from collections.abc import Callable

import torch

from bench.peers import Inputs, Peer

WEIGHTS = ("w_ih", "w_hh", "b_ih", "b_hh")


class Recurrent(Peer):
    compiles = False

    def __init__(self, keys: dict[str, str], make: Callable[..., torch.nn.RNNBase]) -> None:
        self.keys, self.make = keys, make

    def structure(self, inputs: Inputs) -> None:
        """PyTorch's initial weights. `lengths` goes, as the module would need packed sequences."""
        limit = int(self.keys["hidden"]) ** -0.5
        for name in WEIGHTS:
            inputs[name].uniform_(-limit, limit)
        inputs["h0"].uniform_(-1, 1)
        del inputs["lengths"]

    def convert(self, inputs: Inputs) -> Inputs:
        module = self.make(
            int(self.keys["input"]),
            int(self.keys["hidden"]),
            num_layers=int(self.keys["layers"]),
            batch_first=True,
            bidirectional=self.keys["bidirectional"] == "1",
            device=inputs["input"].device,
            dtype=inputs["input"].dtype,
        )
        module.eval().requires_grad_(False)
        for name, blocks in zip(WEIGHTS, zip(*module.all_weights, strict=True), strict=True):
            parts = inputs[name].flatten().split([block.numel() for block in blocks])
            for block, part in zip(blocks, parts, strict=True):
                block.copy_(part.view_as(block))
        # cuDNN runs bf16 layers, but unless told so the module leaves their weights apart, and
        # every call would first copy them together.
        torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
        module.flatten_parameters()
        return {"module": module, "input": inputs["input"], "h0": inputs["h0"]}

    def run(
        self, module: torch.nn.RNNBase, input: torch.Tensor, h0: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        output, hn = module(input, h0)
        return output, hn
