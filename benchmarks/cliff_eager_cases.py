"""Random eager calls, beside PyTorch. Half of those that have a gradient compute it too."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import upslope
from cliff_draws import FLOATS, NUMBERS, WIDE_FLOATS, Catalog, Draw, Operand, Race

EAGER = Catalog()

# What neither library has as a function. Each takes the library first.
EXPRESSIONS: dict[str, Callable[..., Any]] = {
    "cast": lambda library, x, dtype: x.to(getattr(library, dtype)),
    "contiguous": lambda _, x, order: x.permute(*order).contiguous(),
    "repeat": lambda _, x, counts: x.repeat(*counts),
    "cat": lambda library, *xs, dim: library.cat(xs, dim),
    "stack": lambda library, *xs, dim: library.stack(xs, dim),
    "subscript": lambda _, x, *indices, skip: x[(slice(None),) * skip + indices],
    "masked": lambda _, x, mask: x[mask],
    "assign": lambda _, x, index, values: assign(x.clone(), index, values),
    "add_": lambda _, x, y: x.clone().add_(y),
    "mul_": lambda _, x, y: x.clone().mul_(y),
}


def assign(x: Any, index: Any, values: Any) -> Any:
    x[index] = values
    return x


def bind(library: Any, name: str, backward: bool, arguments: Any, options: Any) -> Any:
    """A call of no arguments, which returns the first result or else the gradients."""
    if name in EXPRESSIONS:
        function = partial(EXPRESSIONS[name], library)
    else:
        function = getattr(library.nn.functional, name, None) or getattr(library, name)
    inputs = [x.to(library) if isinstance(x, Operand) else x for x in arguments]

    def forward() -> Any:
        result = function(*inputs, **options)
        return result if isinstance(result, library.Tensor) else result[0]

    leaves = [x for x in inputs if isinstance(x, library.Tensor) and x.is_floating_point()]
    if not (backward and leaves and forward().is_floating_point()):
        return lambda: [forward()]
    seed = library.empty_like(forward())  # in the layout of the result
    seed.copy_(library.tensor(np.random.default_rng(0).standard_normal(tuple(seed.shape))))
    for leaf in leaves:
        leaf.requires_grad_()
    return lambda: library.autograd.grad(forward(), leaves, seed)


def call(draw: Draw, name: str, *arguments: Any, is_random: bool = False, **options: Any) -> Race:
    types = [
        x.dtype if isinstance(x, Operand) else x
        for x in arguments
        if isinstance(x, Operand) or x in FLOATS
    ]
    # PyTorch adds up some 16-bit gradients in 16 bits.
    tolerance = 0.2 if any(dtype.endswith("float16") for dtype in types) else 1e-3
    backward = draw.chance() and any("float" in dtype for dtype in types)
    backward &= name not in ("floor_divide", "bernoulli")
    listed = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    description = ", ".join(listed) + (", and backward" if backward else "")
    ours, theirs = (
        bind(library, name, backward, arguments, options) for library in (upslope, torch)
    )
    return Race(description, ours, theirs, math.inf if is_random else tolerance)


@EAGER.add("unary", "log log2 log1p sqrt rsqrt reciprocal tan")
@EAGER.add("unary", "exp expm1 sin cos sinh cosh tanh erf sigmoid floor round square isnan")
@EAGER.add("unary", "relu relu6 leaky_relu elu gelu silu mish softplus hardswish hardsigmoid")
@EAGER.add("unary", "hardtanh logsigmoid abs neg sign clamp")
def unary(draw: Draw, name: str) -> Race:
    dtype = draw.choice(NUMBERS if name in ("abs", "neg", "sign", "clamp") else FLOATS)
    positive = name in ("log", "log2", "log1p", "sqrt", "rsqrt", "reciprocal", "tan")
    # At a bound the libraries' gradients differ, so 16-bit floats are kept off them.
    bounds = (-0.3, 0.7) if "float" in dtype else (0, 1)
    x = draw.tensor(draw.shape(), dtype, positive)
    if name == "clamp" and dtype.endswith("16"):
        x.values = x.values.round(0) / 2
    return call(draw, name, x, *(bounds if name == "clamp" else ()))


@EAGER.add("binary", "add sub mul div maximum eq lt add_ mul_ remainder fmod floor_divide")
@EAGER.add("binary", "pow logaddexp xlogy bitwise_and logical_or")
def binary(draw: Draw, name: str) -> Race:
    dtype = draw.choice(NUMBERS)
    if name in ("pow", "logaddexp", "xlogy"):
        dtype = draw.choice(FLOATS)
    elif name in ("remainder", "fmod", "floor_divide"):  # they jump, so rounding matters
        dtype = draw.choice((*WIDE_FLOATS, "int64", "int32"))
    elif name in ("bitwise_and", "logical_or"):
        dtype = draw.choice(("bool", "bool", "int64", "int32", "uint8"))
    shape = draw.shape()
    x = draw.tensor(shape if name.endswith("_") else draw.broadcast(shape), dtype, name == "pow")
    if draw.chance(0.2) and name not in ("maximum", "logaddexp", "bitwise_and", "logical_or"):
        return call(draw, name, x, draw.choice((2, 3, 0.5, 1.7)) if "float" in dtype else 3)
    return call(draw, name, x, draw.tensor(draw.broadcast(shape), dtype, positive=True))


@EAGER.add("binary", "where masked_fill")
def selection(draw: Draw, name: str) -> Race:
    shape, dtype = draw.shape(), draw.choice(NUMBERS)
    x, mask = draw.tensor(shape, dtype), draw.tensor(draw.broadcast(shape), "bool")
    if name == "masked_fill":
        return call(draw, name, x, mask, 1)
    return call(draw, name, mask, x, draw.tensor(draw.broadcast(shape), dtype))


@EAGER.add("random", "rand_like randn_like bernoulli dropout randint randperm")
def random_numbers(draw: Draw, name: str) -> Race:
    if name == "randperm":
        return call(draw, name, draw.size(1000, 500_000), is_random=True)
    if name == "randint":
        return call(draw, name, draw.size(2, 10**6), draw.shape(), is_random=True)
    x = draw.tensor(draw.shape(), draw.choice(FLOATS), positive=True)
    if name == "dropout":
        return call(draw, name, x, 0.2, is_random=True)
    ours, theirs = (bind(library, name, False, [x], {}) for library in (upslope, torch))
    return Race(repr(x), ours, theirs, math.inf)


@EAGER.add("loss", "mse_loss l1_loss smooth_l1_loss huber_loss")
@EAGER.add("loss", "binary_cross_entropy binary_cross_entropy_with_logits")
def pointwise_loss(draw: Draw, name: str) -> Race:
    shape, dtype = draw.shape(), draw.choice(WIDE_FLOATS)
    x, target = (draw.tensor(shape, dtype, positive=True) for _ in range(2))
    return call(draw, name, x, target, reduction=draw.choice(("mean", "mean", "sum", "none")))


@EAGER.add("loss", "cross_entropy nll_loss")
def class_loss(draw: Draw, name: str) -> Race:
    shape = draw.shape((2, 2, 3, 4))
    labels = draw.indices(shape[1], (shape[0], *shape[2:]))
    # On images, PyTorch's gradient fails for other layouts.
    scores = draw.tensor if len(shape) < 4 else draw.weights
    return call(draw, name, scores(shape, draw.choice(WIDE_FLOATS)), labels)


@EAGER.add("reduce", "sum amax amin mean var std norm logsumexp")
def reduction(draw: Draw, name: str) -> Race:
    shape = draw.shape()
    dtype = draw.choice(NUMBERS if name in ("sum", "amax", "amin") else FLOATS)
    order = (2,) if name == "norm" else ()  # PyTorch's default takes two axes at most
    return call(draw, name, draw.tensor(shape, dtype), *order, dim=draw.axes(shape))


@EAGER.add("reduce", "max argmax argmin any all prod softmax log_softmax normalize")
@EAGER.add("order", "cumsum sort argsort topk")
def along_an_axis(draw: Draw, name: str) -> Race:
    shape, options = draw.shape(most=2**19 if "sort" in name else 2**21), dict[str, Any]()
    dtype, axis = draw.choice(NUMBERS), draw.axis(shape)
    if name in ("any", "all"):
        dtype = "bool"
    elif name in ("softmax", "log_softmax", "normalize"):
        dtype = draw.choice(FLOATS)
    elif name in ("prod", "topk", "cumsum"):  # of equal values, topk may take any
        dtype = draw.choice((*WIDE_FLOATS, "int64"))
    x = draw.tensor(shape, dtype)
    if name == "prod" and "float" in dtype:
        x.values = 1 + x.values / shape[axis]
    elif name == "topk":
        x.values = draw.values.permutation(x.values.size).reshape(shape).astype(dtype)
        options["k"] = draw.size(1, shape[axis])
    elif "sort" in name:
        options = {"stable": True, "descending": draw.chance()}
    race = call(draw, name, x, dim=axis, **options)
    if name == "prod":  # in float32 a long product drifts, and the libraries' orders differ
        race.tolerance = 0.05
    return race


@EAGER.add("norm", "layer_norm rms_norm")
def row_norm(draw: Draw, name: str) -> Race:
    dtype, row = draw.choice(FLOATS), (draw.size(8, 4096),)
    x = draw.tensor((draw.size(1, 8), draw.size(1, 2**18 // row[0]), *row), dtype)
    weights = [draw.weights(row, dtype) for _ in range(2 if name == "layer_norm" else 1)]
    return call(draw, name, x, row, *weights, eps=1e-5)


@EAGER.add("norm", "batch_norm group_norm")
def channel_norm(draw: Draw, name: str) -> Race:
    dtype, channels = draw.choice(FLOATS), draw.channels()
    x = draw.feature_map(draw.images(channels, draw.choice((1, 2, 2))), dtype)
    weights = [draw.weights((channels,), dtype) for _ in range(2)]
    if name == "batch_norm":
        return call(draw, name, x, None, None, *weights, training=True)
    groups = draw.choice([n for n in range(1, channels + 1) if channels % n == 0])
    return call(draw, name, x, groups, *weights)


@EAGER.add("copy", "cast contiguous flip repeat repeat_interleave cat stack tril")
def copy(draw: Draw, name: str) -> Race:
    shape, dtype = draw.shape((2, 3, 4), 2**20), draw.choice(NUMBERS)
    x, axis = draw.tensor(shape, dtype, positive=True), draw.axis(shape)
    if name in ("cat", "stack"):
        return call(draw, name, x, draw.tensor(shape, dtype), dim=axis)
    arguments: dict[str, list[Any]] = {
        "cast": [draw.choice([other for other in NUMBERS if other != dtype])],
        "contiguous": [draw.sample(range(len(shape)), len(shape))],
        "flip": [draw.axes(shape)],
        "repeat": [[3 if other == axis else 1 for other in range(len(shape))]],
        "repeat_interleave": [draw.size(2, 4), axis],
    }
    return call(draw, name, x, *arguments.get(name, []))


@EAGER.add("index", "pad")
def pad(draw: Draw, name: str) -> Race:
    rank = draw.choice((1, 2, 2, 3))
    x = draw.feature_map(draw.images(draw.channels(), rank), draw.choice(FLOATS))
    mode = draw.choice(("constant", "reflect", "replicate", "circular"))
    return call(draw, name, x, [draw.randint(0, 4) for _ in range(2 * rank)], mode)


@EAGER.add("index", "gather scatter scatter_add index_select index_add subscript assign")
def index(draw: Draw, name: str) -> Race:
    shape, dtype = draw.shape(most=2**20), draw.choice((*WIDE_FLOATS, "int64"))
    x, axis = draw.tensor(shape, dtype), 0 if name == "assign" else draw.axis(shape)
    count = draw.size(max(1, shape[axis] // 8), shape[axis])
    part = (*shape[:axis], count, *shape[axis + 1 :])
    each, along = draw.indices(shape[axis], part), draw.indices(shape[axis], (count,))
    if name == "subscript":
        more = [draw.indices(n, (count,)) for n in shape[axis + 1 : axis + draw.randint(1, 2)]]
        return call(draw, name, x, along, *more, skip=axis)
    if name in ("gather", "index_select"):
        return call(draw, name, x, axis, each if name == "gather" else along)
    if name == "assign":  # with a repeated index, either write may win
        along.values = draw.values.permutation(shape[0])[:count]
        return call(draw, name, x, along, draw.tensor(part, dtype))
    if name == "scatter":
        each.values = draw.values.random(shape).argsort(axis).take(range(count), axis)
    return call(
        draw, name, x, axis, along if name == "index_add" else each, draw.tensor(part, dtype)
    )


@EAGER.add("index", "masked nonzero")
def masked(draw: Draw, name: str) -> Race:
    shape = draw.shape(most=2**20)
    if name == "nonzero":
        return call(draw, name, draw.tensor(shape, draw.choice(("bool", "bool", "float32"))))
    mask = draw.tensor(shape[: draw.randint(1, len(shape))], "bool")
    return call(draw, name, draw.tensor(shape, draw.choice(NUMBERS)), mask)


@EAGER.add("index", "embedding one_hot")
def lookup(draw: Draw, name: str) -> Race:
    width, rows = draw.size(2, 1024), draw.size(10, 5000)
    shape = (draw.size(1, 32), draw.size(8, 256))
    if name == "one_hot":
        return call(draw, name, draw.indices(width, shape), width)
    table = draw.weights((rows, width), draw.choice(WIDE_FLOATS))
    return call(draw, name, draw.indices(rows, shape), table)


def product_sizes(draw: Draw, is_batched: bool) -> tuple[int, int, int, int]:
    """The batch, M, N and K, of 10,000 to 100 million multiply-adds."""
    while True:
        m, n, k = (draw.size(1, 4096 if draw.chance(0.8) else 10**5) for _ in range(3))
        batch = draw.size(2, 10**4) if is_batched else 1
        if 10**4 <= batch * m * n * k <= 10**8 and batch * max(m * n, m * k, n * k) <= 2**22:
            return batch, m, n, k


@EAGER.add("product", "matmul bmm linear")
def product(draw: Draw, name: str) -> Race:
    batch, m, n, k = product_sizes(draw, name == "bmm")
    dtype = draw.choice((*FLOATS, "int64") if m * n * k * batch < 10**7 else WIDE_FLOATS)
    if name == "linear":
        weights = draw.weights((n, k), dtype), draw.weights((n,), dtype)
        return call(draw, name, draw.tensor((m, k), dtype), *weights)
    lead = (batch,) if name == "bmm" else ()
    return call(draw, name, draw.tensor((*lead, m, k), dtype), draw.tensor((*lead, k, n), dtype))


@EAGER.add("product", "einsum")
def einsum(draw: Draw, name: str) -> Race:
    equation = draw.choice(
        (
            "k,k->",
            "mk,k->m",
            "k,kn->n",
            "bk,bk->b",
            "bmk,bk->bm",
            "bmk,bnk->bmn",
            "bmk,kn->bmn",
            "bm,bn->bmn",
            "mbk,nbk->bmn",
            "bkm,bkn->mn",
        )
    )
    sizes = dict(zip("bmnk", product_sizes(draw, "b" in equation), strict=True))
    dtype, terms = draw.choice(WIDE_FLOATS), equation.partition("-")[0].split(",")
    operands = [draw.tensor(tuple(sizes[label] for label in term), dtype) for term in terms]
    return call(draw, name, equation, *operands)


@EAGER.add("product", "scaled_dot_product_attention")
def attention(draw: Draw, name: str) -> Race:
    keys, depth, dtype = (
        draw.size(8, 1024),
        draw.choice((16, 32, 64, 80, 128)),
        draw.choice(WIDE_FLOATS),
    )
    queries = draw.choice((1, keys, keys, draw.size(1, 512)))
    lead = (draw.size(1, 4), draw.size(1, max(1, min(12, 2**19 // keys // queries))))
    order = draw.choice(((), (0, 2, 1, 3)))
    inputs = [
        Operand(draw.array((*lead, n, depth), dtype), dtype, order) for n in (queries, keys, keys)
    ]
    if draw.chance(0.3):
        mask = draw.array((lead[0], 1, draw.choice((1, queries)), keys), "bool")
        mask[..., 0] = True
        return call(draw, name, *inputs, Operand(mask, "bool"))
    return call(draw, name, *inputs, is_causal=draw.chance() and queries == keys)


@EAGER.add("conv", "conv1d conv2d conv3d conv_transpose1d conv_transpose2d")
def convolution(draw: Draw, name: str) -> Race:
    rank, dtype = int(name[-2]), draw.choice((*WIDE_FLOATS, "float32", "float32"))
    groups, inputs, outputs = convolution_channels(draw)
    size = draw.choice((1, 2, 3, 3, 3, 5, 7, 15)[: 9 - 2 * rank + (rank < 3)])
    stride = draw.choice((1, 1, 2))
    most = min(2**20 * inputs // max(inputs, outputs), 10**8 // (outputs * size**rank))
    x = draw.feature_map(draw.images(groups * inputs, rank, most), dtype)
    sides = (groups * inputs, outputs) if "transpose" in name else (groups * outputs, inputs)
    weights = (
        draw.weights((*sides, *[size] * rank), dtype),
        draw.weights((groups * outputs,), dtype),
    )
    dilation = draw.choice((1, 1, 1, 2)) if size % 2 else 1
    options: dict[str, Any] = {
        "stride": stride,
        "padding": dilation * (size // 2),
        "dilation": dilation,
    }
    return call(draw, name, x, *weights, groups=groups, **options)


def convolution_channels(draw: Draw) -> tuple[int, int, int]:
    """The number of groups, and each one's input and output channels."""
    if draw.chance(0.55):
        return 1, draw.channels(), draw.channels()
    if draw.chance(0.7):
        return draw.channels(), 1, draw.choice((1, 1, 1, 2))
    width = draw.size(2, 32)
    return draw.size(2, 16), width, width


@EAGER.add("pool", "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d")
@EAGER.add("pool", "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d")
def pool(draw: Draw, name: str) -> Race:
    shape = draw.images(draw.channels(), int(name[-2]))
    x = draw.feature_map(shape, draw.choice(WIDE_FLOATS))
    if "adaptive" in name:
        return call(draw, name, x, draw.size(1, shape[-1]))
    size = draw.choice((2, 2, 3, 3, 5, 7))
    return call(draw, name, x, size, draw.choice((1, 2, size)), draw.choice((0, size // 2)))


@EAGER.add("pool", "interpolate")
def interpolate(draw: Draw, name: str) -> Race:
    rank = draw.choice((1, 2, 2, 2, 3))
    shape = draw.images(draw.channels(), rank, 2**18)
    scale = draw.choice((0.5, 2, draw.uniform(0.2, 2)))
    mode = draw.choice(("nearest", ("linear", "bilinear", "trilinear")[rank - 1]))
    x = draw.feature_map(shape, draw.choice(WIDE_FLOATS))
    return call(draw, name, x, size=[int(n * scale) for n in shape[2:]], mode=mode)
