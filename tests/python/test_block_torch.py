"""A transformer's block against PyTorch, on views of one fused projection."""

import pytest
from torch_calls import assert_same, compiled, torch

import visops
from visops import ops

functional = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_graphs")


def attend(q, k, v, **options):
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return functional.scaled_dot_product_attention(*heads_first, **options).transpose(1, 2)


def error_of(found, exact):
    return float((found.double() - exact).norm() / exact.norm())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("tokens", "width"), [(7, 16), (197, 64), (300, 72)])
def test_attention_is_as_accurate_as_pytorchs(dtype, tokens, width, device):
    torch.manual_seed(0)
    qkv = torch.randn(2, tokens, 3, 4, width, device=device).to(dtype).unbind(2)
    exact = attend(*(each.double() for each in qkv))
    assert error_of(ops.attention(*qkv), exact) <= 1.1 * error_of(attend(*qkv), exact)


def test_attention_takes_heads_first_and_expanded_tensors(device):
    q = torch.randn(1, 3, 9, 8, device=device).transpose(1, 2)
    k, v = torch.randn(2, 4, 11, 1, 8, device=device).expand(-1, -1, -1, 3, -1)
    bias = torch.randn(4, 1, 1, 11, device=device).expand(-1, -1, 9, -1)
    expected = attend(q.expand(4, -1, -1, -1), k, v, attn_mask=bias)
    torch.testing.assert_close(ops.attention(q, k, v, bias=bias), expected)
    with pytest.raises(visops.Error, match="k has a stride of 11 along its last axis"):
        ops.attention(q, torch.randn(4, 3, 8, 11, device=device).permute(0, 3, 1, 2), v)


def test_gather_gives_the_axes_of_its_indices(device):
    table, index = torch.randn(9, 5, device=device), torch.randint(9, (2, 3), device=device)
    positions = torch.randn(3, 5, device=device)
    assert_same(ops.gather(table, index, positions), table[index] + positions)


def block(x, residual, weight, cos, sin):
    x, residual = ops.rms_norm(x, addend=residual, sum=True)
    q, k, v = ops.linear(x, weight).unflatten(2, (3, 2, 8)).unbind(2)
    mixed = ops.attention(ops.rope(q, cos, sin), ops.rope(k, cos, sin), v)
    return ops.combine(mixed.flatten(2), residual)


def pytorchs_block(x, residual, weight, cos, sin):
    def turn(heads):
        (a, b), c, s = heads.chunk(2, 3), cos[:, None], sin[:, None]
        return torch.cat([a * c - b * s, b * c + a * s], 3)

    residual = residual + x
    fused = functional.linear(functional.rms_norm(residual, [16], eps=1e-6), weight)
    q, k, v = fused.unflatten(2, (3, 2, 8)).unbind(2)
    return attend(turn(q), turn(k), v).flatten(2) + residual


def test_a_block_runs_eagerly_and_in_a_graph(device):
    torch.manual_seed(0)
    graph, weight = compiled(block, dynamic=True), torch.randn(48, 16, device=device) / 4
    for batch, tokens in [(2, 5), (3, 11)]:
        x, residual = torch.randn(2, batch, tokens, 16, device=device)
        angles = torch.randn(tokens, 4, device=device)
        operands = x, residual, weight, angles.cos(), angles.sin()
        torch.testing.assert_close(block(*operands), pytorchs_block(*operands))
        assert_same(graph(*operands), block(*operands))


def test_one_graph_serves_any_count_of_tokens_in_segments(device):
    def segmented(q, k, v, starts):
        return ops.attention(q, k, v, starts)

    graph = compiled(segmented, dynamic=True)
    for tokens, stance in [(10, "default"), (13, "fail_on_recompile")]:
        q, k, v = (torch.randn(1, tokens, 2, 8, device=device) for _ in range(3))
        starts = torch.tensor([0, 4, tokens], dtype=torch.int32, device=device)
        with torch.compiler.set_stance(stance):
            assert_same(graph(q, k, v, starts), segmented(q, k, v, starts))


def test_a_sandwich_is_two_norms_and_a_clip(device):
    (x, residual), (first, second) = (
        torch.randn(2, *s, device=device) for s in ((3, 5, 24), (24,))
    )
    low, high = torch.tensor(-0.5, device=device), torch.rand(24, device=device)
    total = residual + functional.rms_norm(x, [24], first, 1e-6)
    expected = functional.rms_norm(total, [24], second, 1e-6).clamp(low, high)
    found = ops.rms_norm(
        x, second, addend=residual, branch_gamma=first, output_min=low, output_max=high, sum=True
    )
    torch.testing.assert_close(found, (expected, total))
