"""`nn.functional` and the layers over it, against PyTorch: values, gradients, state and `repr`."""
# ruff: noqa: E501

import inspect
import itertools

import numpy as np
import pytest
import torch

import upslope.torch as ours

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
FLAGS, PADDINGS = (False, True), ("zeros", "border", "reflection")
BAGS = "t([1, 0, 3, 3, 1, 2]), a, t([0, 0, 2, 5])"
LABELS = "a.log_softmax(-1), t([[1, 1, 2], [3, 0, 0], [2, 3, 2]])"

# Each call has the float64 inputs a, b and c, of the given shapes. `t` makes a tensor.
CALLS = {
    "F.unfold(a, (2, 3), (2, 1), (1, 2), (1, 2))": "2,3,5,6",
    "F.unfold(a, 2, stride=2)": "3,4,5",
    "F.fold(a, (4, 5), 2)": "2,12,12",
    "F.fold(a, (5, 6), (2, 3), (2, 1), (1, 2), (1, 2))": "12,20",
    "F.fold(a, 5, 2, stride=2)": "1,4,4",
    "F.fold(a, 5, 1, stride=2)": "1,4,9",
    **{f"F.grid_sample(a, b, {m!r}, {p!r}, {f})": "2,3,4,5 2,6,3,2" for m, p, f in itertools.product(("bilinear", "nearest", "bicubic"), PADDINGS, FLAGS)},
    **{f"F.grid_sample(a, b, {m!r}, {p!r}, {f})  # volume": "2,2,3,1,5 2,2,3,2,3" for m, p, f in itertools.product(("bilinear", "nearest"), PADDINGS, FLAGS)},
    **{f"F.grid_sample(a, (b * 2).round().detach() / 2 + (b - b.detach()), padding_mode={p!r}, align_corners=True)": "1,2,5,5 1,6,6,2" for p in PADDINGS},
    **{f"F.affine_grid(a, (2, 3, 1, 4), {f})": "2,2,3" for f in FLAGS},
    "F.affine_grid(a, (1, 1, 2, 3, 4), False)": "1,3,4",
    **{f"F.interpolate(a, {s}, mode={m!r}, align_corners={f}, antialias=True)": "1,2,9,11" for s, m, f in itertools.product(("(4, 15)", "(1, 11)", "None, (0.3, 1.3)"), ("bilinear", "bicubic"), FLAGS)},
    **{f"F.interpolate(a, None, 0.7, {m!r}, None, True)": "1,2,9,11" for m in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")},
    "F.max_pool1d(a, 3, 2, 1, 2, True, True)": "2,3,9",
    "F.max_pool2d(a, (3, 2), 2, 1, ceil_mode=True, return_indices=True)": "3,7,6",
    "F.max_pool3d(a.round(), 2, return_indices=True)": "2,2,4,5,4",
    "F.adaptive_max_pool2d(a.round(), (3, None), True)": "2,3,7,5",
    "F.adaptive_max_pool3d(a, 1, True)": "2,3,4,2",
    "nn.MaxUnpool2d(2)(*nn.MaxPool2d(2, None, 0, 1, True)(a), a.shape)": "2,3,5,4",
    "F.max_unpool1d(*F.max_pool1d(a, 3, 3, 1, return_indices=True), 3, 3, 1)": "2,7",
    "F.avg_pool2d(a, 3, 2, 1, True, False, 5)": "2,3,6,7",
    "F.pixel_shuffle(a, 3), F.pixel_unshuffle(a, 2), F.pixel_shuffle(a[0, 0], 1)": "2,1,18,2,4",
    "F.embedding(t([[1, 3], [1, 0]]), a, 0, None, 2.0, True)": "4,3",
    "F.embedding(t([1, 3, 1]), a, None, 1.5, 1.0), a": "4,3",
    **{f"F.embedding_bag({BAGS}, mode={m!r}, padding_idx={p})": "4,3" for m in ("sum", "mean", "max") for p in (None, 3)},
    f"F.embedding_bag({BAGS}, 1.0, mode='sum', per_sample_weights=b), a": "4,3 6",
    "F.embedding_bag(t([1, 0, 3]), a, t([0, 1, 3]), include_last_offset=True)": "4,3",
    **{f"F.ctc_loss({LABELS}, t([7, 4, 6]), t([3, 1, 2]), reduction={r!r})": "7,3,4" for r in ("mean", "sum", "none")},
    f"F.ctc_loss({LABELS}, (3, 0, 7), (3, 0, 0), zero_infinity=True)": "7,3,4",
    "F.ctc_loss(a.log_softmax(-1), t([0, 1, 1, 2]), [5, 6], [3, 1], 3)": "6,2,4",
    "nn.CTCLoss(reduction='none')(a.log_softmax(-1), t([1, 2]), t(5), t(2))": "6,4",
    "F.scaled_dot_product_attention(a, b, c, is_causal=True, enable_gqa=True)": "2,6,3,4 2,2,3,4 2,2,3,5",
    "F.linear(a, b), F.linear(a[0], b), F.dropout(a, 0.5, False, 0)": "3,4 4",
    "F.softplus(a, 2, 1), F.softplus(a * 20)": "9",
    "F.gumbel_softmax(a * 1e6, hard=True)": "3,4",
    "F.pdist(a), F.pdist(a, 1), F.pdist(a[:1])": "4,3",
    "F.upsample(a, 5), F.upsample_bilinear(a, None, 2), F.upsample_nearest(a, 3)": "1,2,3,4",
    "F.relu_(a * 1), F.elu_(a * 1, 2), F.leaky_relu_(a * 1), F.hardtanh_(a * 1), F.selu_(a * 1), F.celu_(a * 1, 2), F.threshold_(a * 1, 0.1, 3)": "9",
    "F.mse_loss(a, b, False), F.l1_loss(a, b, None, False), F.smooth_l1_loss(a, b, None, None, 'sum', 2), nn.MSELoss(False)(a, b), nn.HuberLoss('sum', 2)(a, b)": "4,1 4",
    "F.cross_entropy(a, t([1, 0, 2]), None, None, 2, None, 'sum', 0.1), nn.NLLLoss(None, None, 1, False)(a, t([1, 0, 2])), nn.KLDivLoss(size_average=False)(a, a.detach().exp()[0])": "3,4",
    "nn.MarginRankingLoss(0.3)(a, b, c.detach().sign()), nn.HingeEmbeddingLoss(2.0)(a, c.detach().sign()), nn.SoftMarginLoss()(a, c.detach().sign())": "7 7 7",
    "nn.CosineEmbeddingLoss(-0.2, reduction='none')(a, b, t([1, -1, -1]))": "3,4 3,4",
    "nn.MultiLabelSoftMarginLoss(b.detach())(a, (a > 0.3).double())": "3,4 4",
    "nn.MultiMarginLoss(2, 0.7, b.detach())(a, t([1, 3, 0])), F.multi_margin_loss(a[0], t(2))": "3,4 4",
    "nn.TripletMarginLoss(2.0, 1, swap=True)(a, b, c), nn.TripletMarginWithDistanceLoss(distance_function=nn.CosineSimilarity())(a, b, c)": "5,4 5,4 5,4",
    "nn.PoissonNLLLoss(full=True)(a, b.detach().abs()), F.poisson_nll_loss(a.exp(), b, False)": "7 7",
    "nn.GaussianNLLLoss(full=True, eps=0.5)(a, b, c.abs()), F.gaussian_nll_loss(a, b, 2.0)": "5,3 5,3 5",
}  # fmt: skip

# Each layer runs twice in training mode and once in eval mode.
LAYERS = {
    "Linear(3, 2, False)": "4,3",
    "Bilinear(3, 4, 2)": "2,5,3 2,5,4",
    "Conv2d(2, 4, 3, 2, 1, 2, 2, False, 'reflect')": "1,2,7,6",
    "Conv1d(2, 4, 2, padding='same')": "1,2,7",
    "ConvTranspose2d(2, 4, 3, 2, 1, 1, 1, True, 1, 'zeros')": "1,2,3,4",
    "BatchNorm1d(3, bias=False)": "4,3",
    "SyncBatchNorm(3)": "4,3,2",
    "InstanceNorm1d(3)": "3,5",
    "InstanceNorm2d(3, 0.1, 0.3, True, True)": "2,3,4,2",
    "InstanceNorm3d(2, momentum=None, track_running_stats=True)": "2,3,4,2",
    "GroupNorm(2, 4, bias=False)": "2,4,3",
    "LayerNorm(3)": "2,3",
    "RMSNorm(3)": "2,3",
    "LocalResponseNorm(4, 0.5)": "2,6,3,2",
    **{f"{kind}Pad{n}d({amounts})": "2,3,4,5,4"[: 2 * n + 3] for kind in ("Zero", "Reflection", "Replication", "Circular") for n, amounts in ((1, 2), (2, (1, 2, 0, -1)), (3, 1))},
    "ConstantPad2d(1, 2.0)": "3,4",
    "Unfold(2, padding=1)": "1,2,3,3",
    "Fold(3, 2)": "1,4,4",
    "PixelShuffle(2)": "2,8,2,3",
    "PixelUnshuffle(2)": "2,3,4,2",
    "ChannelShuffle(3)": "2,6,2,2",
    "MaxPool2d(2, return_indices=True)": "1,2,4,4",
    "AdaptiveMaxPool1d(2, True)": "1,2,5",
    "AvgPool2d(2, divisor_override=3)": "1,2,4,4",
    "LPPool2d(2, 2, ceil_mode=True)": "1,2,5,4",
    "LPPool1d(1, 2)": "1,2,5",
    "Upsample(scale_factor=2)": "1,2,3",
    "UpsamplingBilinear2d(5)": "1,2,3,4",
    "UpsamplingNearest2d(scale_factor=2)": "1,2,3,4",
    "PairwiseDistance(3.0, keepdim=True)": "3,4 4",
    "RReLU(0.2, 0.2)": "9",
    **dict.fromkeys("SELU(True) CELU(0.5) Threshold(0.2,3) Softsign() Tanhshrink() Hardshrink() Softshrink(0.3) Softmin(1) Softmax2d() ReLU6(True) ELU() Hardtanh() PReLU() Softplus(2,1) Dropout1d(0) Dropout3d(0) AlphaDropout(1) FeatureAlphaDropout(0)".split(), "2,3,4"),  # noqa: SIM905
}  # fmt: skip


def evaluate(library, shapes, function):
    """The results, and the gradients of a random sum of them."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=eval(f"[{shape}]")) for shape in shapes.split()]
    inputs = [library.tensor(array, requires_grad=True) for array in arrays]
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple | list) else [results]
    terms = [y * library.tensor(rng.normal(size=y.shape)) for y in results if y.requires_grad]
    sum(term.sum() for term in terms).backward()
    return [y.detach().numpy() for y in results + [x.grad for x in inputs if x.grad is not None]]


def assert_same(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("call", CALLS)
def test_calls(call):
    def run(library):
        names = {"F": library.nn.functional, "nn": library.nn, "t": library.tensor}
        return evaluate(
            library, CALLS[call], lambda *x: eval(call, names | dict(zip("abc", x, strict=False)))
        )

    assert_same(run(ours), run(torch))


@pytest.mark.parametrize("text", LAYERS)
def test_layers(text):
    mine, theirs = (eval(text, vars(library.nn).copy()).double() for library in (ours, torch))
    assert repr(mine) == repr(theirs)
    for name, value in vars(theirs).items():
        assert name[0] == "_" or name == "name" or getattr(mine, name) == value
    mine.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})

    def run(library, layer):
        results = []
        for mode in (True, True, False):
            layer.train(mode)
            results += evaluate(library, LAYERS[text], lambda *x: layer(*(y * 1 for y in x)))
        state = [*layer.state_dict().values(), *(p.grad for p in layer.parameters())]
        return results + [value.numpy() for value in state]

    assert_same(run(ours, mine), run(torch, theirs))


def test_constructors_take_the_same_positions():
    """Losses and lazy layers pass on `*args`, and programs do not construct the bases."""
    for name in dir(ours.nn):
        kind = getattr(torch.nn, name, None)
        is_exempt = "Loss" in name or "Lazy" in name or name.endswith("Base")
        if isinstance(kind, type) and issubclass(kind, torch.nn.Module) and not is_exempt:
            mine, theirs = (
                [
                    p.name
                    for p in inspect.signature(k.__init__).parameters.values()
                    if p.kind is p.POSITIONAL_OR_KEYWORD
                ]
                for k in (getattr(ours.nn, name), kind)
            )
            shared = min(len(mine), len(theirs))
            assert mine[:shared] == theirs[:shared], name
            assert set(theirs[shared:]) <= {"min_value", "max_value"}, name
