"""A PyTorch that is too old for the operator. A newer one is made to look so."""

import pytest
from conftest import run_python

pytest.importorskip("torch")

PROGRAM = """
import pickle, pytest, torch
torch.library.__dict__.pop("register_vmap", None)
import visops
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

assert not hasattr(torch.ops.visops, "run")
plan, x = visops.select("gelu dtype=f32 count=4", "cpu"), torch.arange(4.0)
expected, leaf = torch.nn.functional.gelu(x), x.clone().requires_grad_()
torch.testing.assert_close(plan(input=(-x)._neg_view()), expected)
torch.testing.assert_close(plan(input=x, output=(-x)._neg_view()), expected)
torch.testing.assert_close(visops.ops.gelu(x), expected)
with torch.inference_mode():
    torch.testing.assert_close(plan(input=x, output=x * 1), expected)

linear = visops.select("linear dtype=f32 rows=1 in=4 out=1", "cpu").bind(weight=leaf[None])
linear = pickle.loads(pickle.dumps(linear))
y = leaf * 1
for result in (plan(input=leaf), plan(input=y, output=y), linear(input=x[None])):
    with pytest.raises(visops.Error, match="has no gradient"):
        result.sum().backward()
torch.testing.assert_close(y, expected)

saved = x * 1
loss = (leaf * saved).sum()
plan(input=saved, output=saved)
torch.testing.assert_close(saved, expected)
with pytest.raises(RuntimeError, match="modified by an inplace operation"):
    loss.backward()

with pytest.raises(visops.Error, match="tracing needs 2.5"):
    make_fx(lambda x: plan(input=x))(x)
if hasattr(torch.jit, "trace"):
    with pytest.raises(visops.Error, match="tracing needs 2.5"):
        torch.jit.trace(lambda x: plan(input=x), x)
with forward_ad.dual_level(), pytest.raises(visops.Error, match="forward mode"):
    plan(input=forward_ad.make_dual(x, x))
"""


def test_eager_calls_work_and_the_rest_is_refused():
    done = run_python(PROGRAM)
    assert done.returncode == 0, done.stderr
