"""What programs could do with Upslope 0.1, beyond the names that public_names.txt records."""

import math
import pickle
from pathlib import Path
from typing import Generic, TypeVar

import pytest

import upslope as up
from support import assert_close, run_python
from upslope import nn
from upslope.utils.data import DataLoader, Dataset, TensorDataset


def test_pickled_layers_and_optimisers_open():
    # The release pickled these, each layer with an input and its output.
    layers, optimizer = pickle.loads(
        (Path(__file__).parents[1] / "data/layers_v1.pickle").read_bytes()
    )
    for layer, x, expected in layers:
        assert repr(layer).startswith(type(layer).__name__)
        assert_close(layer(x), expected)
    (parameter,) = optimizer.param_groups[0]["params"]
    parameter.grad = up.ones(1)
    optimizer.step()
    assert parameter.item() == pytest.approx(-0.1)


@pytest.mark.parametrize("dtype", [up.float32, up.float64])
def test_initialisers_keep_their_draws(dtype):
    def seeded(draw):
        up.manual_seed(0)
        return draw(up.empty(7, 9, dtype=dtype)).tolist()

    expected = seeded(lambda x: up.randn(x.shape) * 0.3 + 0.1)
    assert seeded(lambda x: nn.init.trunc_normal_(x, 0.1, 0.3)) == expected
    bound = math.sqrt(6 / 16)
    assert seeded(nn.init.xavier_uniform_) == seeded(lambda x: x.uniform_(-bound, bound))


def test_layers_keep_their_relations():
    assert isinstance(nn.Dropout2d(), nn.Dropout)
    assert not isinstance(nn.ReLU6(), nn.Hardtanh)


def test_a_module_dict_may_have_an_update_of_its_own():
    class Metrics(nn.ModuleDict):
        def update(self, outputs, targets):
            raise NotImplementedError

    assert list(Metrics({"loss": nn.MSELoss()})) == ["loss"]


def test_a_convolution_follows_its_padding():
    layer, x = nn.Conv1d(1, 1, 3, padding=1, padding_mode="reflect"), up.ones(1, 1, 4)
    assert up.jit(layer)(x).shape[-1] == 4
    layer.padding = (2,)
    assert layer(x).shape[-1] == 6


def test_a_loader_follows_its_attributes():
    loader = DataLoader(range(3), 9)
    assert (loader.sampler, loader.collate_fn) == (None, None)
    loader.dataset, loader.shuffle = range(8), True
    up.manual_seed(0)
    expected = up.randperm(8).tolist()
    up.manual_seed(0)
    assert [batch.tolist() for batch in loader] == [expected]


def test_a_datasets_class_takes_any_subscript():
    T = TypeVar("T")

    class Pairs(Generic[T], TensorDataset[T]):
        pass

    class Labelled(Dataset[str, int]):
        pass

    assert len(Pairs[int](up.ones(2))) == 2
    assert issubclass(Labelled, Dataset)


def test_importing_loads_nothing_that_is_seldom_needed():
    assert run_python("""
        import sys, upslope as up
        seldom = "difflib multiprocessing socket numpy.random upslope.distributions upslope.torch"
        print(*sys.modules.keys() & seldom.split(), up.distributions.Normal.__name__)
    """).split() == ["Normal"]
