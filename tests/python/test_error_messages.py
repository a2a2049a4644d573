"""The message for a common mistake starts with the operator that the user called, in every mode."""

import operator

import pytest

import taper
import taper.nn.functional as F
from taper import func, nn, ones, tensor


def beyond(x):
    return x[:, 0].long() * 9


def assign(x, key, value):
    y = x.clone()
    y[key] = value
    return y


SYMBOLS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "pow": "pow"}
SYMBOLS |= {"mod": "remainder", "floordiv": "floor_divide", "matmul": "matmul"}
SYMBOLS |= {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}

MISTAKES = [(name, lambda x, s=s: getattr(operator, s)(x, ones(4))) for s, name in SYMBOLS.items()]
MISTAKES += [
    ("bitwise_and", lambda x: x & x),
    ("bitwise_not", lambda x: ~x),
    ("add_", lambda x: operator.iadd(x.clone(), ones(4, 2, 3))),
    ("remainder_", lambda x: operator.imod(x.clone(), ones(4))),
    ("div_", lambda x: operator.itruediv(x.long(), 2)),
    ("floor_divide", lambda x: 1 // (x.long() - 1)),
    ("index", lambda x: x[5]),
    ("index", lambda x: x[0, 0, 0]),
    ("index", lambda x: x[beyond(x)]),
    ("index", lambda x: x[ones(5) > 0]),
    ("index_put_", lambda x: assign(x, 0, ones(5))),
    ("index_put_", lambda x: assign(x, beyond(x), 1)),
    ("view", lambda x: x.view(4)),
    ("reshape", lambda x: x.reshape(-1, 4)),
    ("sum", lambda x: x.sum(5)),
    ("cat", lambda x: taper.cat([x, ones(2, 2)])),
    ("stack", lambda x: taper.stack([x, ones(2, 2)])),
    ("masked_fill", lambda x: x.masked_fill(ones(5) > 0, 0)),
    ("index_select", lambda x: x.index_select(0, beyond(x))),
    ("index_add", lambda x: x.index_add(0, beyond(x), x)),
    ("linear", lambda x: F.linear(x, ones(4, 5))),
    ("linear", lambda x: F.linear(x.double(), ones(4, 3))),
    ("embedding", lambda x: F.embedding(beyond(x), ones(3, 2))),
    ("cross_entropy", lambda x: F.cross_entropy(x, beyond(x))),
    ("cross_entropy", lambda x: F.cross_entropy(x, tensor([0, 1, 2]))),
    ("nll_loss", lambda x: F.nll_loss(x, beyond(x))),
    ("binary_cross_entropy", lambda x: F.binary_cross_entropy(x * 2, x)),
    ("one_hot", lambda x: F.one_hot(beyond(x), 3)),
    ("conv2d", lambda x: F.conv2d(x[None, None], ones(2, 3, 1, 1))),
    ("layer_norm", lambda x: nn.LayerNorm(4)(x)),
    ("max_pool2d", lambda x: F.max_pool2d(x[None], 5)),
    ("mean", lambda x: x.long().mean()),
    ("item", lambda x: x.item()),
    ("topk", lambda x: x.topk(9)),
    ("einsum", lambda x: taper.einsum("ij,jk", x, x)),
    ("cholesky", lambda x: taper.linalg.cholesky(-x[:, :2])),
]

MODES = {
    "eager": lambda f: f(ones(2, 3)),
    "vmap": lambda f: func.vmap(f)(ones(5, 2, 3)),
    "grad": lambda f: func.grad(lambda x: f(x).sum())(ones(2, 3)),
    "compiled": lambda f: taper.compile(f)(ones(2, 3)),
    "compiled under vmap": lambda f: func.vmap(taper.compile(f))(ones(5, 2, 3)),
    "captured": lambda f: taper.capture(f, ones(2, 3))(ones(2, 3)),
}


@pytest.mark.parametrize("mode", MODES)
def test_the_users_operator_comes_first(mode):
    for name, mistake in MISTAKES:
        with pytest.raises((RuntimeError, ValueError, TypeError), match=f"^{name}: "):
            MODES[mode](mistake)


def test_a_lazy_error_names_its_operator_and_not_the_one_that_ran_it():
    rows = F.embedding(tensor([7]).to("lazy"), ones(3, 2, device="lazy"))
    with pytest.raises(IndexError, match=r"^embedding: "):
        rows.tolist()
