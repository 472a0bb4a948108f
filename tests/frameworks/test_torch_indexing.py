"""Shapes, indexing, scans and statistics give PyTorch's values, types and gradients."""
# ruff: noqa: E501

import numpy as np
import pytest
import torch

import upslope.torch
from frameworks.test_torch_arguments import variants

pytestmark = pytest.mark.filterwarnings("ignore")

# <a|b> stands for each in turn. x(...) is a normal input, gaps(...) one with NaN in places, and
# n(k, ...) holds integers below k. w(t, f) applies f to a copy of t, and gives that copy.
SHAPE = "<|0|1|7|2, 0|3, 6|2, 5, 3>"
CALLS = [
    f"x({SHAPE}).<cumprod|logcumsumexp|cummax|cummin|median|nanmedian|mode>(<0|-1>)",
    f"n(3, {SHAPE}).<cumprod|cummax|cummin|median>(<0|-1>)",
    "n(3, 4, 9).mode(<0|1>, <False|True>)",
    "(x(4, 9) * n(4, 4, 9)).cumprod(<0|1>, dtype=<None|T.float32>)",
    "gaps(4, 7).<cummax|cummin|median|nanmedian|nansum|nanmean>(<0|1>)",
    "<x()|x(0)|x(3, 6)|gaps(3, 6).detach()>.<median|nanmedian|nansum|nanmean|count_nonzero|aminmax|ravel|argwhere>()",
    "w(x(3, 4), lambda y: y.<cumsum_|cumprod_|tril_|triu_>(<0|1>))",
    f"x({SHAPE}).kthvalue(<1|3>, <0|-1>, <False|True>)",
    "x(<|5|3, 6>).quantile(<0|0.3|T.tensor([0.1, 0.5, 1]).double()>, <None|0|-1>, <False|True>, interpolation=<'linear'|'lower'|'higher'|'nearest'|'midpoint'>)",
    "gaps(4, 7).detach().<quantile|nanquantile>(0.4, <None|0|1>)",
    "<x(3, 4)|n(2, 3, 4).bool()>.diff(<0|1|2|5>, <0|1>), x(3, 4).diff(prepend=x(3, 2), append=x(3, 1))",
    f"n(3, {SHAPE}).unique(return_inverse=<False|True>, return_counts=<False|True>, dim=<None|0|-1>)",
    f"n(2, {SHAPE}).unique_consecutive(True, True, <None|0|-1>)",
    "T.searchsorted(n(6, <0|1|2|9|3, 8>).sort().values, <n(7, 3, 5)|2|2.5|gaps(3, 4)>, right=<False|True>, out_int32=<False|True>)",
    "T.searchsorted(s := x(2, 6), x(2, 3), side=<'left'|'right'>, sorter=s.argsort())",
    "T.bucketize(<x(3, 4)|0.5>, T.tensor([-1, 0, 0.5]), right=<False|True>)",
    "T.isin(<n(9, 3, 4)|3>, <n(9, 0)|n(9, 1)|n(9, 2, 3)|n(9, 4).float()|4>, invert=<False|True>)",
    "n(5, 9).bincount(<None|x(9).detach()|x(9).detach().float()|n(3, 9)>, <0|8>), n(5, 0).bincount(minlength=2)",
    "<x(40)|x(0)|T.ones(3)|n(9, 40).float()>.detach().histc(<1|7>, <0, 0|-1, 2|2, 2>)",
    f"x({SHAPE}).roll(<1|-9|2, 0|0, -1|(1, 2), (0, -1)|(1, 2), (0, 0)>)",
    f"x({SHAPE}).tile(<(2,)|(2, 1)|(1, 0, 2, 2)>)",
    f"x({SHAPE}).unfold(<0|-1>, <0|1|2|3>, <1|2|4>)",
    f"x({SHAPE}).tensor_split(<1|4|[1, 2]|[-1, 1, 9]|[]|T.tensor(2)|T.tensor([2])|np.int64(2)>, <0|-1>)",
    "x(6, 2).split(<np.int64(4)|T.tensor(4)|[np.int64(2), 4]|[T.tensor(2), T.tensor(4)]>)",
    "x(3, 4, 5)<|[1:, ::2]|.permute(2, 0, 1)>.diagonal(<0|1|-2|9>, <0, 1|2, 0|-1, -2>)",
    "x(<0|3|2, 3>).diag_embed(<0|2|-1>, <-2, -1|0, 1|-1, 0>)",
    "x(<3|3, 4>).<diag|diagflat>(<0|1|-5>), x(3, 4).trace(), n(5, 3, 3).trace()",
    "w(x(4, 5), lambda y: y<|[1:, :3]|.T>.diagonal(<0|1>).<mul_|add_>(x()))",
    "w(x(<3, 3|7, 2|2, 7|3, 3, 3>), lambda y: y.fill_diagonal_(5, <False|True>))",
    "w(x(7), lambda y: y.unfold(0, 2, <2|3>).mul_(x(2)))",
    "(x(4, 5) * 1)<|[1:]|.T>.as_strided(<(3, 2), (2, 3)|(2, 2), (0, 1)|(), ()>, <None|6>)",
    "w(x(3, 1), lambda y: y.<squeeze_()|squeeze_(1)|unsqueeze_(0)|t_()|transpose_(0, 1)>.mul_(2))",
    "x(2, 4).detach().view(<T.int64|T.int16|T.uint8>), n(9, 2, 8).to(T.uint8).view(T.int32)",
    "T.meshgrid(<x(2), x(3), x()|[x(2), x(3)]|x(3)>, indexing=<None|'ij'|'xy'>)",
    "T.broadcast_tensors(x(2, 1), x(3), x()), T.tensor(T.broadcast_shapes((2, 1), 3, ()))",
    "x(2, 3, 4).<movedim|moveaxis>(<0, 2|(0, 1), (-1, 0)>)",
    "T.cat([T.tensor([]), <x(2, 3)|n(3, 2, 3)|T.tensor([])>], <0|1|-1>)",
    "x(<3, 4|4|>).masked_select(n(2, <3, 4|3, 1|4|>).bool()<|.expand(3, 4)>)",
    "x(3, 4).masked_scatter(n(2, <3, 4|3, 1|4|>).bool()<|.expand(3, 4)>, x(2, 7))",
    "w(x(4, 3), lambda y: y.T.masked_scatter_(n(2, 3, 4).bool(), x(12)))",
    "(x(3, 4) * 1).<index_copy|index_copy_|index_add|index_add_>(1, <T.tensor([3, 0]), x(3, 2)|T.tensor(1), source=x(3, 1)>)",
    "(x(3, 4) * 1).<index_add|index_add_>(0, n(3, 5), x(5, 4), alpha=-2)",
    "(x(<|3|3, 4>) * 1).<index_fill|index_fill_>(<0|-1>, T.tensor(<0|[0, 2]>), <2|x()>)",
    "(x(3, 4) * 1).<index_put|index_put_>(<(T.tensor([2, 0]),), x(4)|(T.tensor([2, 0]), n(4, 2)), x(2)|(n(2, 3, 4).bool(),), x()>, <False|True>)",
    "(x(3, 4) * 1).<scatter|scatter_>(1, n(4, 3, 2), value=2)",
    "x(3, 4).detach().<scatter|scatter_>(1, n(4, 3, 5), <2|x(3, 5).detach()>, reduce=<'add'|'multiply'>)",
    "(x(3, 4) * 1).<scatter_reduce|scatter_reduce_>(1, n(4, 2, 6), x(2, 6) * n(3, 2, 6), <'sum'|'prod'|'mean'|'amax'|'amin'>, include_self=<False|True>)",
    "(n(9, 4) - 5).scatter_reduce(0, n(4, 6), n(9, 6) - 5, <'sum'|'prod'|'mean'|'amax'|'amin'>, include_self=<False|True>)",
    "x(<|3>).gather(0, n(1, <|2>)), x().scatter(0, n(1), x())",
    "x(3, 4).take(n(12, <|2, 2>)), x(<3|1>, 4).take_along_dim(n(4, <3|1>, 2), <None|1>)",
    "x(2, 3).repeat_interleave(<2|T.tensor(2)|T.tensor([2])|T.tensor([0, 5, 1])>, 1, output_size=<None|6>)",
    "T.repeat_interleave(n(3, <0|6>)), x(2, 2).repeat_interleave(n(3, 4))",
    f"n(2, {SHAPE}).nonzero(as_tuple=<False|True>), T.where(n(2, 3, 2).bool())",
    "x(3, 4).norm(<None|'fro'|'nuc'|1|np.inf|-np.inf>, <None|1|(0, 1)>, <False|True>), x(3).float().norm(dtype=T.float64)",
    "x(3, 4).<max|min>(np.int64(1), keepdim=True), x(3, 4).sort(stable=<None|True>, dim=0, descending=True)",
    "x(3, 4, 2)[<range(2)|range(2), range(2)|[[0, 1], [1, 2]]|[n(3, 2), n(4, 2)]|[slice(1, 3), None, [0, 1]]|T.tensor(1):T.tensor([3])|T.tensor(True)|False|..., [n(2), n(2)]|[np.int64(1), 0]|:, [[0], [1]], [0, 1]>]",
    "T.<hstack|vstack|dstack|column_stack|atleast_1d|atleast_2d|atleast_3d>([x(<|2|2, 3|2, 1, 3>)] * 2)",
    "x(4, 6, 2).<hsplit|vsplit|dsplit>(<2|[1, 3]>), x(5).split_with_sizes([2, 3])",
    "x(2, 3, 4).rot90(<0|1|2|-1>, <(0, 1)|[2, 0]>), x(2, 3).<fliplr|flipud|msort>()",
    "(x(3, 4, 2) * 1).<renorm|renorm_>(<1|2>, <0|-2>, <0.5|3>)",
    "(x(3, 4) * 1).<put|put_>(T.tensor([[7, -1]]), x(2), <False|True>)",
    "(x(3, 4) * 1).<index_reduce|index_reduce_>(0, n(3, 5), x(5, 4), <'prod'|'mean'|'amax'>, include_self=<False|True>)",
    "x(3, 4).<select_scatter(x(3), 1, -1)|slice_scatter(x(3, 2), 1, 1, step=2)|diagonal_scatter(x(2), 2)>",
    "T.block_diag(x(2, 3), x(), n(4, 2)), T.cartesian_prod(<x(2)|x(2), x(3), x(2)>)",
    "T.combinations(x(<0|4>), <0|1|2|3|5>, <False|True>)",
    "T.<tril_indices|triu_indices>(3, 4, <0|1|-1>), T.unravel_index(n(24, 5), (2, 3, 4))",
    "T.<var_mean|std_mean>(x(3, 4), <|False|1|0, False, True|dim=(0, 1), correction=0, keepdim=True>)",
    "x(<5|3, 5>).cov(correction=<0|1>, fweights=<None|n(3, 5) + 1>, aweights=<None|x(5).abs()>), x(3, 5).corrcoef()",
    "T.<trapezoid|cumulative_trapezoid>(x(4, 4), <|x(4),|x(4, 4),|dx=2,> dim=<0|1>)",
]


def flattened(value):
    return [t for part in value for t in flattened(part)] if isinstance(value, tuple) else [value]


def results_of(text, library):
    rng, leaves = np.random.default_rng(0), []

    def x(*shape, missing=0.0):
        values = np.where(rng.random(shape) < missing, np.nan, rng.standard_normal(shape))
        leaves.append(library.tensor(values, requires_grad=True))
        return leaves[-1]

    def w(tensor, write):
        write(copy := tensor * 1)
        return copy

    names = {"T": library, "np": np, "x": x, "w": w, "gaps": lambda *shape: x(*shape, missing=0.2)}
    names["n"] = lambda count, *shape: library.tensor(rng.integers(0, count, shape))
    outputs = flattened(eval(text, names))
    weighted = [(y * library.tensor(rng.random(y.shape))).sum() for y in outputs if y.requires_grad]
    if weighted:
        sum(weighted).backward()
    gradients = [library.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [np.array(tensor.detach().numpy()) for tensor in (*outputs, *gradients)]


@pytest.fixture
def lists_as_in_torch():
    upslope.Tensor._unpack_nested_lists(True)
    yield
    upslope.Tensor._unpack_nested_lists(False)


@pytest.mark.usefixtures("lists_as_in_torch")
@pytest.mark.parametrize("template", CALLS)
def test_calls(template, subtests):
    compared = 0
    for text in variants(template):
        try:
            expected = results_of(text, torch)
        except (RuntimeError, ValueError, IndexError, TypeError):
            continue  # PyTorch has no answer for this combination
        compared += 1
        with subtests.test(text):
            for ours, theirs in zip(results_of(text, upslope.torch), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6, strict=True)
    assert compared > 0
