"""The towers' blocks written out plainly, so that nothing breaks the compiler's graph.

transformers' own code is several times slower. A block takes and gives the stream and what is yet
to be added to it, so that one compiled block fuses as a whole model would.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Block = Callable[..., tuple[Tensor, Tensor]]
Layers = list[tuple[Any, ...]]  # a block's further arguments in each layer
Pair = tuple[Tensor, Tensor]
# Gives a model, whose steps have gone through a function such as torch.compile.
Forms = Callable[[Callable[[Any], Any]], Callable[[Tensor], Tensor]]


def draw(*shape: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return (scale * torch.randn(shape, device="cuda")).to(dtype)


def _linear(outputs: int, inputs: int) -> Pair:
    return draw(outputs, inputs, scale=inputs**-0.5), draw(outputs, scale=0.1)


def _gamma(width: int) -> Tensor:
    return 1 + draw(width, scale=0.1)


def _rms(x: Tensor, gamma: Tensor | None = None) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], gamma, 1e-6)


def _attend(*qkv: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        heads = functional.scaled_dot_product_attention(*(t.transpose(1, 2) for t in qkv))
    return heads.transpose(1, 2).flatten(2)


def _rotation(tokens: int, width: int) -> Callable[[Tensor], Tensor]:
    cos, sin = draw(2, tokens, 1, width, dtype=torch.float32)

    def rotate(x: Tensor) -> Tensor:
        first, second = x.float().chunk(2, -1)
        return (x.float() * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)

    return rotate


def _vit(config: Any, tokens: int) -> tuple[Block, Layers]:
    width, heads = config.hidden_size, config.num_attention_heads
    hidden = getattr(config, "intermediate_size", 4 * width)

    def block(
        x: Tensor, pending: Tensor, first: Pair, qkv: Pair, out: Pair, second: Pair, *mlp: Pair
    ) -> Pair:
        x = x + pending
        y = functional.linear(functional.layer_norm(x, (width,), *first, 1e-6), *qkv)
        x = x + functional.linear(
            _attend(*y.view(-1, tokens, 3, heads, width // heads).unbind(2)), *out
        )
        y = functional.linear(functional.layer_norm(x, (width,), *second, 1e-6), *mlp[0])
        return x, functional.linear(functional.gelu(y), *mlp[1])

    def layer() -> tuple[Pair, ...]:
        first, second = ((_gamma(width), draw(width, scale=0.1)) for _ in range(2))
        attention = _linear(3 * width, width), _linear(width, width)
        return first, *attention, second, _linear(hidden, width), _linear(width, hidden)

    return block, [layer() for _ in range(config.num_hidden_layers)]


def _gemma(config: Any, tokens: int) -> tuple[Block, Layers]:
    width, hidden, head = config.hidden_size, config.intermediate_size, config.head_dim
    rotate = _rotation(tokens, head)

    def clipped(x: Tensor, projection: Pair) -> Tensor:
        weight, bounds = projection
        return functional.linear(x.clamp(bounds[0], bounds[1]), weight).clamp(bounds[2], bounds[3])

    def block(x: Tensor, pending: Tensor, gammas: Tensor, of_heads: Tensor, *parts: Pair) -> Pair:
        x = x + pending
        y = _rms(x, gammas[0])
        q, k, v = (clipped(y, part).view(1, tokens, -1, head) for part in parts[:3])
        y = _attend(rotate(_rms(q, of_heads[0])), rotate(_rms(k, of_heads[1])), _rms(v))
        x = x + _rms(clipped(y, parts[3]), gammas[1])
        y = _rms(x, gammas[2])
        y = functional.gelu(clipped(y, parts[4]), approximate="tanh") * clipped(y, parts[5])
        return x, _rms(clipped(y, parts[6]), gammas[3])

    def layer() -> tuple[Any, ...]:
        shapes = 4 * [(width, width)] + 2 * [(hidden, width)] + [(width, hidden)]
        parts = [(_linear(*shape)[0], draw(1).new_tensor([-4, 4, -4, 4])) for shape in shapes]
        return draw(4, width), draw(2, head), *parts

    return block, [layer() for _ in range(config.num_hidden_layers)]


def _qwen(config: Any, tokens: int) -> tuple[Block, Layers]:
    """Its hidden features are padded to a multiple of 8, and all its windows are whole."""
    width, heads, hidden = (
        config.hidden_size,
        config.num_heads,
        -(-config.intermediate_size // 8) * 8,
    )
    head, window = width // heads, (config.window_size // config.patch_size) ** 2
    rotate = _rotation(tokens, head)

    def block(x: Tensor, pending: Tensor, gammas: Tensor, span: int, *parts: Pair) -> Pair:
        x = x + pending
        y = functional.linear(_rms(x, gammas[0]), *parts[0])
        q, k, v = y.view(tokens, 3, heads, head).unbind(1)
        y = _attend(*(t.reshape(-1, span, heads, head) for t in (rotate(q), rotate(k), v)))
        x = x + functional.linear(y.view(x.shape), *parts[1])
        gate, y = functional.linear(_rms(x, gammas[1]), *parts[2]).chunk(2, -1)
        return x, functional.linear(functional.silu(gate) * y, *parts[3])

    def layer(index: int) -> tuple[Any, ...]:
        shapes = (3 * width, width), (width, width), (2 * hidden, width), (width, hidden)
        span = tokens if index in config.fullatt_block_indexes else window
        return draw(2, width), span, *(_linear(*shape) for shape in shapes)

    return block, [layer(index) for index in range(config.depth)]


def forms(config: Any, tokens: int) -> Forms:
    """All blocks on a stream [batch, tokens, width] in bf16."""
    build = {"gemma4_vision": _gemma, "qwen2_5_vl_vision": _qwen}.get(config.model_type, _vit)
    block, layers = build(config, tokens)

    def form(compile_step: Callable[[Block], Block]) -> Callable[[Tensor], Tensor]:
        step = compile_step(block)

        def run(x: Tensor) -> Tensor:
            pending = torch.zeros_like(x)
            for layer in layers:
                x, pending = step(x, pending, *layer)
            return x + pending

        return run

    return form
