"""A sample use of every layer. It names no library, so that PyTorch can run it too."""

import zlib
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """Two expressions: a module, and the arguments of a call."""

    module: str
    arguments: str

    def build(self, lib):
        """The module in float64 with set values, its arguments and its keyword arguments."""
        rng = np.random.default_rng(zlib.crc32(self.module.encode()))

        def x(*shape):
            return lib.tensor(rng.normal(size=shape))

        names = {**vars(lib.nn), "lib": lib, "x": x, "t": lib.tensor, "Packed": _packed(lib)}
        names |= {"p": lambda *shape: x(*shape).sigmoid(), "call": lambda *a, **k: (a, k)}
        module = eval(self.module, names).double()
        args, kwargs = eval(f"call({self.arguments})", names)
        if self.module.startswith("Lazy"):
            module(*args)
        with lib.no_grad():
            for name, tensor in module.state_dict().items():
                if tensor.is_floating_point() and name != "_random_samples":
                    tensor.copy_(
                        x(*tensor.shape).abs() + 0.5 if "var" in name else x(*tensor.shape) / 2
                    )
            if "orthogonal" in self.module:
                module.parametrizations.weight.original.diagonal().fill_(-1.25)
        return module, args, kwargs


def _packed(lib):
    class Packed(lib.nn.Module):
        def __init__(self, rnn, lengths):
            super().__init__()
            self.rnn, self.lengths = rnn, lengths

        def forward(self, padded, *state):
            tools = lib.nn.utils.rnn
            packed = tools.pack_padded_sequence(padded, self.lengths, self.rnn.batch_first, False)
            packed, state = self.rnn(packed, *state)
            return packed.data, tools.pad_packed_sequence(packed, True, -1.0, 6), state

    return Packed


def tensors_in(tree):
    """The tensors in nested tuples, lists and dicts."""
    items = tree.values() if isinstance(tree, dict) else tree
    if isinstance(tree, (dict, tuple, list)):
        return [tensor for item in items for tensor in tensors_in(item)]
    return [tree] if hasattr(tree, "requires_grad") else []


CASES = []


def add(arguments, *modules):
    CASES.extend(Case(module if "(" in module else f"{module}()", arguments) for module in modules)


add(
    "3 * x(2, 4)",
    *"ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish Sigmoid Tanh LogSigmoid".split(),
)
add("x(2, 4)", *"Softsign Tanhshrink GELU GLU Hardshrink Softshrink(0.2) Identity PReLU(4)".split())
add("x(2, 4)", "LeakyReLU(0.3)", "ELU(2.0)", "CELU(2.0)", "GELU('tanh')", "Hardtanh(-0.5, 0.2)")
add(
    "x(2, 4)",
    "Softplus(2.0, 1.0)",
    "Threshold(0.1, 5.0)",
    "Softmax(0)",
    "Softmin(1)",
    "LogSoftmax(1)",
)
add(
    "x(2, 4)",
    "RReLU",
    "Linear(4, 3)",
    "Linear(4, 3, False)",
    "LazyLinear(3)",
    "Unflatten(1, (2, 2))",
)
add("x(2, 4)", "Sequential(Linear(4, 3), ReLU(True), Linear(3, 1))", "BatchNorm1d(4)")
add("x(2, 4)", "utils.weight_norm(Linear(4, 3))", "utils.spectral_norm(Linear(4, 3))")
add(
    "x(2, 4)",
    *(f"utils.parametrizations.{name}(Linear(4, 3))" for name in ("weight_norm", "spectral_norm")),
)
add("x(2, 4)", "utils.parametrize.register_parametrization(Linear(4, 3), 'bias', Softplus())")
add(
    "x(2, 4)",
    *(
        f"utils.parametrizations.orthogonal(Linear(4, 3), 'weight', '{name}')"
        for name in ("cayley", "matrix_exp")
    ),
)
add("x(2, 4)", "utils.parametrizations.orthogonal(Linear(4, 3))")
add(
    "x(2, 4), x(2, 4)",
    "Bilinear(4, 4, 3)",
    "CosineSimilarity",
    "PairwiseDistance(3.0, keepdim=True)",
)
add(
    "x(2, 4, 5)",
    "Dropout",
    "AlphaDropout",
    "FeatureAlphaDropout",
    "Flatten",
    "LocalResponseNorm(3, 0.5)",
)
add(
    "x(2, 4, 5)",
    "LayerNorm(5)",
    "LayerNorm((4, 5), 0.1, bias=False)",
    "RMSNorm(5)",
    "GroupNorm(2, 4)",
)
add(
    "x(2, 4, 5)",
    "BatchNorm1d(4, momentum=None)",
    "SyncBatchNorm(4)",
    "DataParallel(BatchNorm1d(4))",
    "BatchNorm1d(4, affine=False, track_running_stats=False)",
)
add(
    "x(2, 4, 5)",
    "InstanceNorm1d(4, affine=True, track_running_stats=True)",
    "Upsample(7, mode='linear')",
)
add("x(4, 5)", "InstanceNorm1d(4)", "Conv1d(4, 2, 2, padding='same', padding_mode='circular')")
for n, shape in enumerate(("2, 4, 5", "2, 4, 4, 5", "2, 4, 4, 3, 4"), 1):
    for template in (
        *(
            "Conv#(4, 2, 2, 2, 1)",
            "Conv#(4, 6, 2, 1, 1, 2, 2, False, 'reflect')",
            "LazyConv#(2, 2)",
        ),
        *("ConvTranspose#(4, 2, 2, 2, 1, 1, 2)", "LazyConvTranspose#(2, 2)", "Dropout#"),
        *("BatchNorm#(4, 0.1, 0.3)", "InstanceNorm#(4)", "LazyBatchNorm#", "LazyInstanceNorm#"),
        *("MaxPool#(2, 1, 1, 2, True)", "AvgPool#(3, 2, 1, True, False)", "LPPool#(2, 2)"),
        *(
            "AdaptiveAvgPool#(3)",
            "AdaptiveMaxPool#(2, True)",
            "ZeroPad#(1)",
            "ConstantPad#(1, 2.0)",
        ),
        *("ReflectionPad#(2)", "ReplicationPad#(2)", "CircularPad#(1)"),
    ):
        add(f"x({shape})", template.replace("#", f"{n}d"))
    add(f"x(1, 1, 1{', 1' * (n - 1)}), t([1]).view([1] * {n + 2})", f"MaxUnpool{n}d(2)")
    if n > 1:
        add(f"x({shape})", f"FractionalMaxPool{n}d(2, {4 - n}, _random_samples=p(2, 4, {n}))")
add("x(2, 4, 4, 6)", "Softmax2d", "PixelShuffle(2)", "PixelUnshuffle(2)", "ChannelShuffle(2)")
add(
    "x(2, 4, 4, 6)",
    "UpsamplingNearest2d(scale_factor=2)",
    "UpsamplingBilinear2d((5, 3))",
    "Unfold(2, 2, 1)",
)
add("x(2, 2, 3, 3), output_size=(7, 8)", "ConvTranspose2d(2, 1, 3, 2)")
add("x(2, 8, 4)", "Fold((3, 3), 2)")
add(
    "t([[0, 4], [4, 1]])",
    "Embedding(5, 3)",
    "Embedding(5, 3, -1, scale_grad_by_freq=True)",
    "EmbeddingBag(5, 3)",
)
add("t([0, 4, 4, 1]), t([0, 1]), x(4)", "EmbeddingBag(5, 3, mode='sum', padding_idx=1)")

add(
    "x(3, 4), x(3, 4)",
    "L1Loss",
    "MSELoss(reduce=False)",
    "SmoothL1Loss(beta=0.5)",
    "HuberLoss('sum', 0.5)",
)
add(
    "x(3, 4), p(3, 4)",
    "BCEWithLogitsLoss(p(4), pos_weight=p(4))",
    "KLDivLoss(reduction='batchmean')",
)
add(
    "x(3, 4), p(3, 4)",
    "PoissonNLLLoss(full=True)",
    "MultiLabelSoftMarginLoss(p(4))",
    "CrossEntropyLoss",
)
add("p(3, 4), p(3, 4)", "BCELoss(size_average=False)")
add(
    "x(3, 4), t([0, 3, 1])",
    "NLLLoss(p(4), ignore_index=1)",
    "CrossEntropyLoss(p(4), label_smoothing=0.1)",
)
add("x(3, 4), t([0, 3, 1])", "MultiMarginLoss(2, 0.5, p(4))")
add("x(3, 4), t([0, 7, 3])", "AdaptiveLogSoftmaxWithLoss(4, 8, [2, 5], 2.0, True)")
add("x(2, 3), t([[2, -1, 0], [0, 1, -1]])", "MultiLabelMarginLoss")
add("x(3), t([1.0, -1, 1]).double()", "SoftMarginLoss", "HingeEmbeddingLoss(2.0)")
add("x(3), x(3), t([1, -1, 1])", "MarginRankingLoss(0.5)")
add("x(3, 4), x(3, 4), t([1, -1, 1])", "CosineEmbeddingLoss(-0.5)")
add("x(3, 4), x(3, 4), p(3, 4)", "GaussianNLLLoss(full=True)", "TripletMarginLoss(2.0, swap=True)")
add(
    "x(3, 4), x(3, 4), x(3, 4)",
    "TripletMarginWithDistanceLoss(distance_function=CosineSimilarity())",
)
add("x(4, 2, 3).log_softmax(2), t([[1, 2], [2, 2]]), (4, 3), (2, 1)", "CTCLoss")

add(
    "x(3, 2, 4)",
    "RNN(4, 3)",
    "RNN(4, 3, 2, 'relu', False, True)",
    "GRU(4, 3, 2, bidirectional=True)",
)
add("x(3, 2, 4)", "LSTM(4, 3, batch_first=True)", "LSTM(4, 3, 2, bidirectional=True, proj_size=2)")
add("x(3, 2, 4)", "GRU(4, 3, 2, dropout=0.5)")
add("x(3, 4), x(1, 3)", "GRU(4, 3, batch_first=True)")
add("x(3, 2, 4), (x(2, 2, 3), x(2, 2, 3))", "LSTM(4, 3, 2, False)")
add("x(4, 3, 2), (x(2, 3, 3), x(2, 3, 3))", "Packed(LSTM(2, 3, bidirectional=True), [1, 4, 3])")
add("x(3, 4, 2)", "Packed(GRU(2, 3, 2, batch_first=True, bidirectional=True), [2, 4, 3])")
add("x(2, 4)", "RNNCell(4, 3, nonlinearity='relu')", "GRUCell(4, 3)", "LSTMCell(4, 3, False)")
add("x(4), (x(3), x(3))", "LSTMCell(4, 3)")

PADDING = "t([[False, False, True], [False, False, False]])"
CAUSAL = "Transformer.generate_square_subsequent_mask(3, dtype=lib.float64)"
add("*[x(3, 2, 4)] * 3", "MultiheadAttention(4, 2)", "MultiheadAttention(4, 2, 0.5, False)")
add(
    "x(2, 4), x(3, 4), x(3, 4), t([False, True, False]), average_attn_weights=False",
    "MultiheadAttention(4, 2)",
)
add(
    f"x(2, 5, 4), x(2, 3, 2), x(2, 3, 6), {PADDING}, True, x(4, 5, 3) > 1",
    "MultiheadAttention(4, 2, 0, True, True, True, 2, 6, True)",
)
add(
    f"x(3, 2, 4), {CAUSAL}, is_causal=True",
    "TransformerEncoderLayer(4, 2, 5, 0.0, 'gelu', norm_first=True)",
)
add(
    f"x(2, 3, 4), None, {PADDING}",
    "TransformerEncoder(TransformerEncoderLayer(4, 2, 5, 0.0, batch_first=True), 2, LayerNorm(4))",
)
add(
    f"x(3, 2, 4), x(5, 2, 4), {CAUSAL}",
    "TransformerDecoderLayer(4, 2, 5, bias=False)",
    "TransformerDecoder(TransformerDecoderLayer(4, 2, 5, 0.0), 1)",
)
add(f"x(3, 2, 4), x(2, 2, 4), memory_key_padding_mask={PADDING}", "Transformer(4, 2, 1, 1, 5, 0.0)")
