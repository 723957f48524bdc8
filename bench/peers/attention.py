"""scaled_dot_product_attention on each backend, or two products around a softmax.

On the CPU, ONNX Runtime runs both forms too. Segments are equally long, so that both can take them
as a batch.
"""

import torch

from bench.peers import Form, Inputs, Peer
from bench.peers._tokens import BACKENDS, attend, with_backend

MOST_SCORES = 1 << 26  # that the two products may store


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.scale = float(keys["scale"]) or int(keys["width"]) ** -0.5
        self.segments = int(keys["segments"])
        batch, heads, queries, count = (int(keys[k]) for k in ("batch", "heads", "queries", "keys"))
        if self.segments and (queries % self.segments or keys["bias"] == "1"):
            raise RuntimeError("the peer needs segments that divide the queries, and no bias")
        self.heads, self.queries, self.sequences = heads, queries, self.segments or batch
        self.is_single, self.has_bias = keys["dtype"] == "f32", keys["bias"] == "1"
        self.suits_fused_kernels = queries == count and int(keys["width"]) <= 256
        is_plain = not self.segments and not self.has_bias
        self.has_products = is_plain and batch * heads * queries * count <= MOST_SCORES

    def structure(self, inputs: Inputs) -> None:
        if self.segments:
            length = self.queries // self.segments
            inputs["starts"].copy_(torch.arange(self.segments + 1) * length)

    def convert(self, inputs: Inputs) -> Inputs:
        return {name: tensor for name, tensor in inputs.items() if name != "starts"}

    def run(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        if not self.segments:
            return attend(q, k, v, attn_mask=bias, scale=self.scale)
        q, k, v = (each[0].unflatten(0, (self.segments, -1)) for each in (q, k, v))
        return attend(q, k, v, scale=self.scale).flatten(0, 1)[None]

    def _products(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores = (q * self.scale).transpose(1, 2) @ k.permute(0, 2, 3, 1)
        return (scores.softmax(-1) @ v.transpose(1, 2)).transpose(1, 2).contiguous()

    def _in_onnxruntime(self) -> dict[str, Form]:
        try:
            from bench.peers._onnxruntime import attention_forms
        except ImportError as error:
            raise RuntimeError(f"attention's peer on the CPU needs ONNX Runtime: {error}") from None
        return attention_forms(self.sequences, self.heads, self.scale, self.has_bias)

    def alternatives(self) -> dict[str, Form]:
        forms: dict[str, Form] = {"products": self._products} if self.has_products else {}
        if self.device == "cuda":
            return {name: with_backend(self.run, name) for name in BACKENDS} | forms
        return (forms | self._in_onnxruntime()) if self.is_single else forms

    def compiled_forms(self) -> dict[str, Form]:
        """On CUDA, the compiler would only call the same fused kernel."""
        forms: dict[str, Form] = {":products": self._products} if self.has_products else {}
        if self.device == "cuda":
            return {} if self.suits_fused_kernels else forms
        return {"": self.run} | forms
