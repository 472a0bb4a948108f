"""What the table of operators cannot check of the layers: state, corners and refusals."""

import numpy as np
import pytest

import upslope as up
from upslope import nn
from upslope.nn import functional as F


def test_the_identity_grid_has_a_gradient():
    """Each point lies exactly on an element, as when a spatial transformer starts to train."""
    image = up.tensor([[[[1.0, 3, 7], [2, 4, 8], [5, 6, 9]]]])
    grid = F.affine_grid(up.eye(2, 3)[None], image.shape, align_corners=True).requires_grad_()
    sampled = F.grid_sample(image, grid, padding_mode="border", align_corners=True)
    assert sampled.tolist() == image.tolist()
    sampled.sum().backward()
    assert grid.grad[0, 1].tolist() == [[0, 3], [4, 2], [0, 1]]


def test_a_tap_with_no_weight_hides_an_infinity():
    image = up.tensor([[[[2.0, np.inf]]]], requires_grad=True)
    assert F.grid_sample(image, up.tensor([[[[-0.5, 0.0]]]])).item() == 2


def test_recomputing_the_scale_samples_by_the_sizes():
    x = up.arange(7.0).reshape(1, 1, 7)
    again = F.interpolate(x, scale_factor=0.5, mode="linear", recompute_scale_factor=True)
    assert up.equal(again, F.interpolate(x, 3, mode="linear"))
    assert F.interpolate(x, scale_factor=0.5, mode="linear").tolist() == [[[0.5, 2.5, 4.5]]]


@pytest.mark.parametrize("dtype", [up.float32, up.int32])
def test_pool_indices_name_the_first_maximum(dtype):
    x = up.tensor([[[1, 5, 5], [5, 0, 7]]], dtype)
    assert [y.tolist() for y in F.max_pool2d(x, 2, 1, return_indices=True)] == [
        [[[5, 7]]],
        [[[1, 5]]],
    ]
    assert nn.AdaptiveMaxPool2d((1, 2), return_indices=True)(x)[1].tolist() == [[[1, 5]]]


def test_rearrangements_are_copies():
    x = up.ones(1, 1, 2, 2)
    for y in (F.pixel_shuffle(x, 1), F.unfold(x, 1), F.fold(x.flatten(2), 2, 1)):
        y.zero_()
    assert x.sum() == 4


def test_instance_norm_tracks_the_mean_of_the_samples_statistics():
    layer = nn.InstanceNorm1d(1, eps=0, momentum=0.5, track_running_stats=True)
    x = up.tensor([[[0.0, 2]], [[1, 5]]])
    assert layer(x).tolist() == [[[-1, 1]]] * 2
    assert (layer.running_mean.item(), layer.running_var.item()) == (1, 3)
    np.testing.assert_allclose(layer.eval()(x[1]).numpy(), [[0, 4 / 3**0.5]], atol=1e-6)


def test_embedding_limits_only_the_rows_that_it_reads():
    table = up.tensor([[3.0, 4], [6, 8], [0, 1]])
    layer = nn.Embedding.from_pretrained(table, freeze=False, max_norm=2.5, scale_grad_by_freq=True)
    layer(up.tensor([0, 0, 2])).sum().backward()
    np.testing.assert_allclose(table.numpy(), [[1.5, 2], [6, 8], [0, 1]], rtol=1e-6)
    assert layer.weight.grad[:, 0].tolist() == [1, 0, 1]
    assert not nn.EmbeddingBag.from_pretrained(table).weight.requires_grad


def test_the_last_offset_ends_the_last_bag():
    layer = nn.EmbeddingBag.from_pretrained(up.eye(2), mode="sum", include_last_offset=True)
    assert layer(up.tensor([1, 1, 0, 0]), up.tensor([0, 2, 3])).tolist() == [[0, 2], [1, 0]]


def test_ctc_loss_of_empty_and_impossible_targets():
    logs = up.full((2, 2, 2), np.log(0.5), requires_grad=True)
    arguments = logs, up.tensor([[1, 1], [-1, -1]]), [2, 2], [2, 0]
    assert F.ctc_loss(*arguments, reduction="none").tolist() == pytest.approx([np.inf, np.log(4)])
    nn.CTCLoss(reduction="sum", zero_infinity=True)(*arguments).backward()
    assert logs.grad.tolist() == [[[0, 0], [-1, 0]]] * 2


def test_ctc_loss_of_a_long_input_does_not_underflow():
    frames = 500  # one label has frames * (frames + 1) / 2 paths
    loss = F.ctc_loss(up.full((frames, 9), np.log(1 / 9)), up.tensor([4]), frames, 1)
    assert loss.item() == pytest.approx(frames * np.log(9) - np.log(250 * 501), rel=1e-5)


def test_a_transposed_convolution_gives_the_size_that_is_asked_for():
    layer, x = nn.ConvTranspose2d(1, 1, 3, 2, 1), up.ones(1, 1, 3, 3)
    assert layer(x, output_size=(1, 1, 6, 5)).shape == (1, 1, 6, 5)
    with pytest.raises(up.Error, match="from 5 to 6"):
        layer(x, output_size=(7, 5))


def test_padding_layers():
    x = up.tensor([[1.0, 2, 3]])
    layers = nn.ZeroPad1d, nn.ReflectionPad1d, nn.ReplicationPad1d, nn.CircularPad1d
    assert [kind((1, 0))(x)[0, 0].item() for kind in layers] == [0, 2, 1, 3]
    assert nn.ConstantPad2d((0, -2, 1, 0), 7)(x).tolist() == [[7], [1]]


def test_a_linear_weight_may_be_a_vector():
    assert F.linear(up.eye(2), up.tensor([3.0, 4]), up.tensor(1.0)).tolist() == [4, 5]


def ragged_losses(x, labels, lengths):
    starts = lengths.cumsum(0) - lengths
    bags = F.embedding_bag(labels, x[:, 0], starts, mode="max")
    frames = lengths + 2
    return F.ctc_loss(x, labels, frames, lengths, reduction="none") + bags.sum(1)


def test_lengths_and_offsets_are_data_to_jit_and_export(tmp_path):
    x, labels = up.randn(5, 2, 3), up.tensor([1, 2, 2, 1])
    up.export(ragged_losses, (x, labels, up.tensor([2, 2])), tmp_path / "m.om")
    model, fast = up.Model(tmp_path / "m.om"), up.jit(ragged_losses)
    for lengths in map(up.tensor, ([2, 2], [1, 3], [3, 1])):
        feed = {"x": x.numpy(), "labels": labels.numpy(), "lengths": lengths.numpy()}
        for actual in (model.run(feed)[0], fast(x, labels, lengths).numpy()):
            np.testing.assert_allclose(actual, ragged_losses(x, labels, lengths).numpy(), atol=1e-5)


def test_jit_updates_the_state_of_layers():
    def trained(wrap):
        up.manual_seed(0)
        net = nn.Sequential(
            nn.Embedding(6, 4, max_norm=1), nn.InstanceNorm1d(2, track_running_stats=True)
        )
        step = wrap(net)
        for rows in ([[0, 1]], [[2, 1]], [[4, 4]]):
            step(up.tensor(rows)).square().sum().backward()
        return up.cat([value.flatten() for value in net.state_dict().values()]).numpy()

    np.testing.assert_allclose(trained(up.jit), trained(lambda net: net), atol=1e-6)


def test_images_of_any_size_are_exported(tmp_path):
    def rearranged(x):
        y = F.fold(F.unfold(F.pixel_shuffle(x, 2), 2), (2 * x.shape[2], 2 * x.shape[3]), 2)
        y = F.max_unpool2d(*F.max_pool2d(y, 2, return_indices=True), 2)
        theta = x.flatten(1)[:, :6].reshape(-1, 2, 3)
        y = F.instance_norm(F.grid_sample(y, F.affine_grid(theta, y.shape)))
        return F.interpolate(y, 3, mode="bicubic", antialias=True)

    up.manual_seed(0)
    up.export(rearranged, up.rand(2, 4, 3, 5), tmp_path / "m.om", dynamic_axes={"x": [0, 2, 3]})
    x = up.rand(3, 4, 6, 4)
    (actual,) = up.Model(tmp_path / "m.om").run({"x": x.numpy()})
    np.testing.assert_allclose(actual, rearranged(x).numpy(), atol=1e-4)


def test_empty_batches():
    x = up.ones(0, 4, 2, 2)
    assert F.fold(F.unfold(x, 2), 2, 2).shape == F.instance_norm(x).shape == x.shape
    assert F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2).shape == x.shape
    assert F.grid_sample(x, F.affine_grid(up.ones(0, 2, 3), x.shape)).shape == x.shape
    assert F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2).shape == x.shape
    nothing = up.zeros(0, dtype=up.int64)
    assert F.embedding_bag(nothing, up.eye(2), up.tensor([0]), mode="max").tolist() == [[0, 0]]


IMAGE, TABLE, LOGS = up.ones(1, 2, 4, 4), up.ones(3, 2), up.zeros(4, 1, 3)
LIST, PLACES = up.tensor([1, 2]), up.zeros(1, 2, 4, 4, dtype=up.int64)
REFUSALS = {
    "too small": lambda: F.unfold(IMAGE, 5),
    r"channels \* 4, 9": lambda: F.fold(up.ones(1, 4, 8), 4, 2),
    "does not fit the input": lambda: F.grid_sample(IMAGE.clone().requires_grad_(), IMAGE),
    "padding_mode 'wrap'": lambda: F.grid_sample(IMAGE, IMAGE, padding_mode="wrap"),
    "theta is floats": lambda: F.affine_grid(up.ones(1, 3, 3), IMAGE.shape),
    "cannot antialias": lambda: F.interpolate(IMAGE, 2, antialias=True),
    "factor squared": lambda: F.pixel_shuffle(IMAGE, 2),
    "multiples of 3": lambda: F.pixel_unshuffle(IMAGE, 3),
    "less than a stride": lambda: F.max_unpool2d(IMAGE, PLACES, 2, output_size=(8, 10)),
    "out of range": lambda: F.max_unpool2d(IMAGE, PLACES - 1, 2),
    "cannot be 0": lambda: F.avg_pool2d(IMAGE, 2, divisor_override=0),
    "needs the running mean": lambda: F.instance_norm(IMAGE, use_input_stats=False),
    "sparse=False": lambda: nn.Embedding(3, 2, sparse=True),
    "no sparse gradients": lambda: F.embedding_bag(LIST[None], TABLE, sparse=True),
    "first offset": lambda: F.embedding_bag(LIST, TABLE, LIST),
    "offsets must rise": lambda: F.embedding_bag(LIST, TABLE, up.tensor([0, 3])),
    "vector with offsets": lambda: F.embedding_bag(LIST, TABLE),
    "exceed the frames": lambda: F.ctc_loss(LOGS, LIST, [5], [2]),
    "exceed the targets": lambda: F.ctc_loss(LOGS, LIST, [4], [3]),
    "the last class": lambda: F.ctc_loss(LOGS, LIST + 1, [4], [2]),
    "must divide": lambda: F.scaled_dot_product_attention(
        IMAGE[:, :1], IMAGE, IMAGE, enable_gqa=True
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(up.Error, match=message):
        REFUSALS[message]()
