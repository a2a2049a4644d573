"""nn.init and nn.utils."""

import math

import pytest

import taper
from taper import nn
from taper.nn.utils import parametrizations, parametrize, rnn


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_uniform_, math.sqrt(2 / 600)),
        (nn.init.xavier_normal_, math.sqrt(2 / 600)),
        (nn.init.kaiming_uniform_, math.sqrt(2 / 200)),
        (lambda x: nn.init.kaiming_normal_(x, 0, "fan_out", "tanh"), 5 / 3 / 20),
        (lambda x: nn.init.trunc_normal_(x, 0, 1, -1, 1), 0.5396),
        (lambda x: nn.init.trunc_normal_(x, 0, 1, 10, 20), 0.0972),
    ],
)
def test_random_fills_have_their_spread(fill, std):
    taper.manual_seed(0)
    assert fill(nn.Parameter(taper.empty(100, 50, 4))).std().item() == pytest.approx(std, 0.03)


def test_structured_fills():
    q = nn.init.orthogonal_(taper.empty(2, 3, 2), 2).flatten(1)
    assert taper.allclose(q @ q.T, 4 * nn.init.eye_(taper.empty(2, 2)), atol=1e-5)
    x, layer = taper.randn(4, 5), nn.Conv1d(4, 4, 3, padding=1, groups=2, bias=False)
    nn.init.dirac_(layer.weight, 2)
    assert taper.equal(layer(x), x)
    assert (nn.init.sparse_(taper.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


def test_clipping_and_vectors():
    a, b, unused = (nn.Parameter(taper.zeros(n)) for n in (1, 2, 1))
    a.grad, b.grad = taper.tensor([3.0]), taper.tensor([0.0, -4.0])
    assert nn.utils.clip_grad_norm_(iter([a, b, unused]), 1).item() == 5
    nn.utils.clip_grad_value_([a, b], 0.7)
    assert taper.cat([a.grad, b.grad]).tolist() == pytest.approx([0.6, 0, -0.7], abs=1e-6)
    a.grad[0] = math.nan
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(a, 1, error_if_nonfinite=True)
    nn.utils.vector_to_parameters(taper.arange(3.0), [a, b])
    assert nn.utils.parameters_to_vector([b, a]).tolist() == [1, 2, 0]
    with pytest.raises(RuntimeError):
        nn.utils.vector_to_parameters(taper.arange(4.0), [a, b])


class Exp(nn.Module):
    def forward(self, x):
        return x.exp()

    def right_inverse(self, y):
        return y.log()


def test_a_parametrization_is_assigned_cached_and_removed():
    layer = nn.LayerNorm(2)
    original = layer.weight
    parametrize.register_parametrization(layer, "weight", Exp())
    assert layer.parametrizations.weight.original is original and original.tolist() == [0, 0]
    layer.weight = taper.full((2,), 2.0)
    with parametrize.cached():
        assert layer.weight is layer.weight
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "bias", nn.GLU())
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.LayerNorm and layer.weight is original
    assert original.tolist() == pytest.approx([2, 2]) and not parametrize.is_parametrized(layer)


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@pytest.mark.parametrize("name", ["matrix_exp", "cayley", "householder", None])
def test_an_orthogonal_weight_takes_a_value_and_stays_orthogonal(shape, name):
    options = {"use_trivialization": name is not None}
    layer = parametrizations.orthogonal(
        nn.Linear(*shape), "weight", name or "householder", **options
    )
    layer.weight = wanted = nn.init.orthogonal_(taper.empty(shape[::-1]))
    assert taper.allclose(layer.weight, wanted, atol=1e-5)
    layer.parametrizations.weight.original.data += 0.3 * taper.rand(shape[::-1])
    assert taper.allclose(taper.linalg.svdvals(layer.weight), taper.ones(()), atol=1e-5)


def test_weight_norms_keep_the_weight_and_load_each_other():
    layer, x = nn.Linear(3, 2), taper.ones(3)
    want = layer(x)
    newer = parametrizations.weight_norm(nn.Linear(3, 2))
    newer.load_state_dict(nn.utils.weight_norm(layer).state_dict())
    for each in (newer, nn.utils.remove_weight_norm(layer)):
        assert taper.allclose(each(x), want, atol=1e-6)
    assert sorted(layer.state_dict()) == ["bias", "weight"]


def test_packing_and_padding_invert_each_other():
    sequences = [taper.arange(n) + 10 * n for n in (2, 3, 1)]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert packed.data.tolist() == [30, 20, 10, 31, 21, 32] and packed.batch_sizes.tolist() == [
        3,
        2,
        1,
    ]
    assert [x.tolist() for x in rnn.unpack_sequence(packed)] == [x.tolist() for x in sequences]
    assert rnn.pad_sequence(sequences, True, -1, "left")[0].tolist() == [-1, 20, 21]
    for lengths in ([2, 3, 1], [4, 1, 1], [2, 1, 0], [1]):
        with pytest.raises(RuntimeError, match="pack_padded_sequence"):
            rnn.pack_padded_sequence(taper.ones(3, 3), lengths)


@pytest.mark.parametrize(
    ("x", "state", "message"),
    [
        ((5, 2, 7), (1, 2, 4), "3 features, got 7"),
        ((5, 2, 3), (1, 1, 4), r"\[2, 4\], got \[1, 4\]"),
        ((5, 2, 3), (2, 2, 4), r"\[1, batch, size\]"),
        ((5, 2, 3), (2, 4), "3-d state"),
        ((0, 2, 3), (1, 2, 4), "at least one step"),
    ],
)
def test_a_recurrent_layer_refuses_shapes_that_would_broadcast(x, state, message):
    with pytest.raises(RuntimeError, match=message):
        nn.GRU(3, 4)(taper.ones(x), taper.ones(state))


def test_an_lstm_step_has_its_gates_in_order():
    cell = nn.LSTMCell(1, 1, bias=False)
    cell.weight_ih.data = taper.tensor([[1.0], [2.0], [3.0], [4.0]])
    h, c = cell(taper.ones(1), (taper.zeros(1), taper.full((1,), 5.0)))
    gate = [1 / (1 + math.exp(-x)) for x in range(5)]
    want = gate[2] * 5 + gate[1] * math.tanh(3)
    assert (h.item(), c.item()) == pytest.approx((gate[4] * math.tanh(want), want), 1e-6)


def test_attention_is_causal_on_request_with_or_without_its_weights():
    attention, x = nn.MultiheadAttention(4, 2), taper.randn(3, 4)
    want, weights = attention(x, x, x, attn_mask=taper.ones(3, 3).triu(1) > 0)
    assert not weights.triu(1).any()
    for need_weights in (True, False):
        got, _ = attention(x, x, x, need_weights=need_weights, is_causal=True)
        assert taper.allclose(got, want, atol=1e-6)
