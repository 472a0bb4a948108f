"""The layers and losses that only `upslope.torch` has."""
# ruff: noqa: E501

import math
import pickle

import numpy as np
import pytest

import upslope.torch as torch
from upslope import Error
from upslope.torch import nn
from upslope.torch.nn import functional as F

X, SIGNS = torch.tensor([[-2.0, 0.25, 1]]), torch.tensor([[1.0, -1, -1]])
VALUES = {
    "nn.SELU()(X)": [[1.7580993 * math.expm1(-2), 0.2626752, 1.050701]],
    "nn.CELU(2)(X)": [[2 * math.expm1(-1), 0.25, 1]],
    "nn.Threshold(0.25, 7)(X)": [[7, 7, 1]],
    "nn.RReLU(0.1, 0.3).eval()(X)": [[-0.4, 0.25, 1]],
    "nn.Softsign()(X)": [[-2 / 3, 0.2, 0.5]],
    "nn.Hardshrink()(X) + nn.Softshrink()(X)": [[-3.5, 0, 1.5]],
    "nn.LPPool1d(2, 3)(X)": [[2.25]],
    "nn.LocalResponseNorm(2, 2, 1)(X[..., None])": [[[-0.4], [4 / 81], [16 / 33]]],
    "nn.ChannelShuffle(2)(torch.arange(4.0)[None])": [[0, 2, 1, 3]],
    "F.bilinear(X, SIGNS, torch.eye(3)[None], torch.ones(1))": [[-2.25]],
    "F.pdist(X.T)": [2.25, 3, 0.75],
    "nn.MarginRankingLoss(0.5, reduction='none')(X, 0 * X, SIGNS)": [[2.5, 0.75, 1.5]],
    "nn.HingeEmbeddingLoss(reduction='none')(X, SIGNS)": [[-2, 0.75, 0]],
    "nn.CosineEmbeddingLoss()(X, -X, torch.ones(1))": 2,
    "nn.SoftMarginLoss()(0 * X, SIGNS) + nn.MultiLabelSoftMarginLoss()(0 * X, SIGNS.relu())": math.log(4),
    "nn.MultiMarginLoss(2)(X, torch.tensor([1]))": 1.75**2 / 3,
    "nn.TripletMarginLoss(eps=0)(0 * X, X, 0 * X)": 3.25,
    "nn.PoissonNLLLoss(False, eps=0)(torch.tensor(2.0), torch.tensor(3.0))": 2 - 3 * math.log(2),
    "nn.GaussianNLLLoss(reduction='sum')(X, 0 * X, torch.ones(1))": 2.25**2 / 2,
}  # fmt: skip


@pytest.mark.parametrize("text", VALUES)
def test_values(text):
    np.testing.assert_allclose(eval(text).numpy(), VALUES[text], rtol=1e-5)


def test_random_layers():
    torch.manual_seed(0)
    dropped = nn.AlphaDropout(0.3)(torch.randn(20000))
    assert (dropped.mean().item(), dropped.std().item()) == pytest.approx((0, 1), abs=0.03)
    assert {tuple(row) for row in nn.Dropout1d()(torch.ones(40, 2)).tolist()} == {(0, 0), (2, 2)}
    samples = F.gumbel_softmax(torch.tensor([0.2, 0.8]).log().expand(5000, 2), hard=True)
    assert samples.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.03)


def test_a_subclass_passes_on_the_legacy_arguments():
    class Smoothed(nn.CrossEntropyLoss):
        def __init__(self, size_average=None):
            super().__init__(None, size_average, 1, None, "none", 0.1)

    assert (Smoothed().ignore_index, Smoothed().reduction) == (1, "none")
    with pytest.warns(UserWarning, match="deprecated"):
        assert Smoothed(False).reduction == "sum"
    assert F.l1_loss(X, 0 * X, None, None, "sum") == 3.25
    with pytest.raises(TypeError, match="repeated"):
        F.l1_loss(X, X, None, None, "sum", reduction="sum")
    assert pickle.loads(pickle.dumps(F.mse_loss)) is F.mse_loss


def test_a_target_of_another_shape_is_broadcast_with_a_warning():
    for loss in (nn.L1Loss(), F.l1_loss):
        with pytest.warns(UserWarning, match="broadcast"):
            assert loss(torch.tensor([[0.0], [1]]), torch.tensor([0.0, 1])) == 0.5


def test_sync_batch_norm_keeps_the_state_and_refuses_several_ranks(monkeypatch):
    plain = nn.BatchNorm1d(3)
    (synced,) = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(plain))
    assert isinstance(synced, nn.SyncBatchNorm)
    assert synced.weight is plain.weight
    synced(X.expand(2, 3))
    assert plain.running_mean.tolist() == pytest.approx([-0.2, 0.025, 0.1])
    monkeypatch.setattr("upslope.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("upslope.distributed.get_world_size", lambda: 2)
    with pytest.raises(Error, match="between ranks"):
        synced(X.expand(2, 3))
