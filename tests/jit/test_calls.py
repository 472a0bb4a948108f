"""What a jitted function takes and returns, when it is traced again, and what it reads anew."""

import collections
import copy
import dataclasses
import functools
import gc
import math
import pickle
import re
import threading
import types
import weakref

import numpy as np
import pytest

import upslope as up
from jit_support import Relu, assert_close, trace_count
from upslope import nn

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    values: up.Tensor
    scale: float


@up.jit
def double(x):
    """Twice x."""
    return x * 2


def test_nests_of_tensors_and_plain_values():
    @up.jit
    def function(pair, batch, *, options):
        total = pair.first + pair.second[0] * batch.scale + batch.values
        return {"sum": Pair(total, None), "rest": [Batch(-total, 0.5), options["name"], up.float16]}

    for value in (1.0, 2.0):
        x = up.tensor([value])
        result = function(Pair(x, [x + 1]), Batch(x * 3, 2.0), options={"name": "a"})
        assert result["sum"].first.item() == -result["rest"][0].values.item() == 6 * value + 2
        assert (result["sum"].second, *result["rest"][1:]) == (None, "a", up.float16)
    assert trace_count(function) == 1


def test_each_plain_value_has_its_own_trace():
    fast, x = up.jit(lambda x, by: 1 / (x * by)), up.tensor([2])
    for by in [1, 1.0, True, 0.0, -0.0, math.nan, np.float32(3), 2**40] * 2:
        assert_close([fast(x, by)], [1 / (x * by)])
    assert trace_count(fast) == 8


def test_an_array_is_taken_as_a_tensor():
    fast = up.jit(lambda x: x.sum())
    assert [fast(np.full(3, value)).item() for value in (1.0, 2.0)] == [3, 6]
    assert trace_count(fast) == 1


def test_the_result_is_one_node_from_the_first_call_on():
    x, fast = up.ones(2, requires_grad=True), up.jit(lambda x: Relu.apply(x * x).exp() + x)
    for _ in range(2):
        node = fast(x).grad_fn
        assert [node.name(), *(n.name() for n, _ in node.next_functions)] == [
            "JitFunction",
            "AccumulateGrad",
        ]


def test_python_runs_only_while_tracing():
    calls, counts = [], {"forward": 0}

    @up.jit
    def function(x):
        calls.append(1)
        counts["forward"] += 1
        return x + 1

    assert [function(up.tensor(float(value))).item() for value in range(3)] == [1, 2, 3]
    assert (calls, counts) == ([1], {"forward": 1})


def test_a_counter_on_an_object_warns():
    counts = types.SimpleNamespace(calls=0)

    def function(x):
        counts.calls += 1
        return x + 1

    with pytest.warns(UserWarning, match="counts.calls counts only the calls that are traced"):
        up.jit(function)(up.ones(1))


def test_a_mode_that_the_function_sets_is_set_by_every_call():
    model = nn.Dropout(0.5)

    @up.jit
    def evaluate(x):
        model.eval()
        return model(x)

    for _ in range(12):
        model.train()
        assert evaluate(up.ones(8)).tolist() == [1] * 8
        assert not model.training


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (Slotted, lambda record: record.value),
        (lambda y: types.SimpleNamespace(value=y), lambda record: record.value),
        (lambda y: collections.defaultdict(list, value=y), lambda record: record["value"]),
    ],
)
def test_an_object_that_it_makes_is_made_anew(pack, unpack):
    fast = up.jit(lambda x: pack(x * 2))
    records = [fast(up.tensor(float(value))) for value in range(12)]
    assert [unpack(record).item() for record in records] == list(range(0, 24, 2))
    assert trace_count(fast) <= 2  # copying an object with slots adds an attribute to its class


def test_keys_that_are_equal_but_of_other_types_are_traced_apart():
    fast = up.jit(lambda table: [value * key for key, value in table.items()])
    assert [fast({key: up.arange(2)})[0].dtype for key in (1, 1.0)] == [up.int64, up.float32]


def test_a_size_that_it_returns_stays_symbolic():
    fast = up.jit(lambda x: (x.sum(), x.shape[0] * 2))
    assert [fast(up.ones(size))[1] for size in (2, 3, 4, 5)] == [4, 6, 8, 10]
    assert trace_count(fast) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.double(), "it is now float64"),
        (lambda x: x.t(), "with strides"),
        (lambda x: x[None], r"now float32 \[1, 2, 2\]"),
        (lambda x: x.requires_grad_(), "requiring a gradient"),
    ],
)
def test_explain_says_why_it_traced_again(change, words):
    fast = up.jit(lambda x: (x * x).exp())
    fast(up.ones(2, 2))
    x = change(up.randn(2, 2))
    assert_close([fast(x)], [(x * x).exp()])
    assert any(
        line.startswith("Trace 2") and re.search(words, line)
        for line in fast.explain().splitlines()
    )


def test_explain_shows_the_kernels_and_what_is_saved():
    fast = up.jit(lambda x: (x * 2 + 1).sin())
    assert "not been called" in fast.explain()
    fast(up.ones(5, requires_grad=True))
    for part in ("Forward kernels (1)", "sin", "Saved for backward (1)", "Backward kernels (1)"):
        assert part in fast.explain()


def test_grad_mode_is_part_of_the_key():
    x = up.ones(2, requires_grad=True)
    with up.no_grad():
        assert not double(x).requires_grad
    assert double(x).requires_grad


SIZE_USES = {
    "arithmetic": (lambda x: x.reshape(x.shape[0] * 3) / x.shape[0] + up.arange(x.numel()), 2),
    "a slice": (lambda x: x[1 : x.shape[0] - 1] * x[-1] + x[:2].sum(), 2),
    "a bound": (lambda x: x * 2 if x.shape[0] > 6 else x * 3, 3),
    "a type check": (lambda x: x * 2 if isinstance(x.shape[0], int) else x, 2),
    "a squeeze": (lambda x: x[:, None].squeeze((0, 1)).mean(0), 2),
    "a loop": (lambda x: sum(row * i for i, row in enumerate(x)), 5),
    "a root": (lambda x: x / math.sqrt(x.shape[0]) * x.shape[0] ** 0.3, 5),
    "text": (lambda x: x * len(f"{x.shape[0]}"), 5),
    "a result": (lambda x: x[: x.shape[0] % 3], None),
}


@pytest.mark.parametrize("name", SIZE_USES)
def test_a_size_that_has_changed_becomes_symbolic(name):
    function, traces = SIZE_USES[name]
    fast = up.jit(function)
    for rows in (4, 5, 6, 7, 12, 5):
        x = up.randn(rows, 3)
        assert_close([fast(x)], [function(x)])
    assert traces in (None, trace_count(fast))
    for rows in (3, 2):
        x = up.randn(rows, 3)
        assert_close([fast(x)], [function(x)])


def test_sizes_of_one_and_zero_and_unequal_ones_are_traced_apart():
    fast = up.jit(lambda x, y: ((x * y).sum(0), x.shape[0]))
    for a, b in [(2, 2), (3, 3), (4, 4), (1, 5), (5, 1), (0, 0), (0, 1), (6, 6)]:
        x, y = up.randn(a, 2, requires_grad=True), up.randn(b, 2, requires_grad=True)
        result, rows = fast(x, y)
        expected = up.autograd.grad((x * y).sum(), [x, y])
        assert_close(up.autograd.grad(result.sum(), [x, y]), expected)
        assert (rows, type(rows)) == (a, int)
    with pytest.raises(up.Error, match="cannot broadcast"):
        fast(up.ones(3, 2, requires_grad=True), up.ones(4, 2, requires_grad=True))


def test_captured_tensors_are_read_anew_and_written_to():
    weight, count = up.ones(2), up.zeros(())

    @up.jit
    def function(x):
        count.add_(1)
        return x * weight

    assert function(up.ones(2)).tolist() == [1, 1]
    weight.mul_(2)
    assert function(up.ones(2)).tolist() == [2, 2]
    weight.data = up.full((2,), 3.0)
    assert function(up.ones(2)).tolist() == [3, 3]
    weight = up.full((2,), 4.0)
    assert function(up.ones(2)).tolist() == [4, 4]
    assert (count.item(), trace_count(function)) == (4, 1)


def test_an_argument_that_is_also_captured():
    weight = up.full((2,), 3.0)
    fast = up.jit(lambda x: x * weight)
    assert [fast(x).tolist() for x in (weight, up.ones(2), weight)] == [[9, 9], [3, 3], [9, 9]]


def test_one_tensor_as_two_arguments():
    fast = up.jit(lambda x, y: x.add_(1) * y)
    x = up.ones(1)
    assert [fast(x, y).item() for y in (up.ones(1), x, x.detach(), up.ones(1))] == [2, 9, 16, 5]


class Settings:
    factor = 1.0

    def __init__(self):
        self.items, self.table = [1.0], {"by": 1.0}
        self.options, self.ranked = collections.UserDict(by=1.0), {1.0: "best", 2.0: "next"}
        self.inner = types.SimpleNamespace(array=np.ones(1, np.float32))

    @property
    def total(self):
        listed = self.items[-1] * self.table["by"] * self.options["by"] * next(iter(self.ranked))
        return self.factor * listed * self.method() * float(self.inner.array[0])

    def method(self):
        return 1.0


@pytest.mark.parametrize(
    "change",
    [
        lambda s: setattr(s, "factor", 2.0),
        lambda s: setattr(type(s), "factor", 2.0),
        lambda s: s.items.append(2.0),
        lambda s: s.table.update(by=2.0),
        lambda s: s.inner.array.fill(2),
        lambda s: s.options.update(by=2.0),
        lambda s: s.ranked.update({1.0: s.ranked.pop(1.0)}),
        lambda s: setattr(s, "method", lambda: 2.0),
    ],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_changed_attribute_is_traced_anew(change, is_argument, monkeypatch):
    monkeypatch.setattr(Settings, "factor", 1.0)
    settings, x = Settings(), up.ones(1)
    if is_argument:
        fast = functools.partial(up.jit(lambda given, x: x * given.total), settings)
    else:
        fast = up.jit(lambda x: x * settings.total)
    assert fast(x).item() == 1
    change(settings)
    assert fast(x).item() == 2


def test_state_that_is_made_on_first_use():
    class Masked(nn.Module):
        def forward(self, x):
            if not hasattr(self, "mask"):
                self.mask = (x * 0 + 1).tril()
            return x * self.mask

    fast = up.jit(Masked())
    for value in range(1, 5):
        assert fast(up.full((2, 2), float(value))).tolist() == [[value, 0], [value, value]]
    assert trace_count(fast) == 2


def test_an_override_takes_effect():
    fast, x = up.jit(lambda x: x.relu()), up.tensor([-1.0])
    assert fast(x).item() == 0
    with up.ops.register_function("relu", up.abs):
        assert fast(x).item() == 1
    assert fast(x).item() == 0


def test_a_jitted_module_stands_for_the_module():
    inner = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    outer = nn.Sequential(up.jit(inner), nn.Tanh())
    reference = nn.Sequential(copy.deepcopy(inner), nn.Tanh())
    assert list(outer.state_dict()) == list(reference.state_dict())
    x = up.randn(4, 2)
    for change in (nn.Module.train, nn.Module.eval, nn.Module.train, nn.Module.double):
        x = x.double() if change is nn.Module.double else x
        assert_close([change(outer)(x)], [change(reference)(x)])
    assert trace_count(outer[0]) == 3
    for model in (outer, reference):
        model[0].register_forward_hook(lambda module, args, output: output * 2)
        model[0].eval()
    assert not inner.training
    outer.load_state_dict(reference.state_dict())
    assert_close([outer(x)], [reference(x)])
    assert_close([copy.deepcopy(outer)(x)], [reference(x)])


def test_a_method_and_a_nested_jit():
    class Scaled(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @up.jit
        def forward(self, x):
            return double(x) * self.factor

    assert [Scaled(factor)(up.ones(1)).item() for factor in (1, 2, 3)] == [2, 4, 6]


def test_it_keeps_the_functions_name_and_pickles():
    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert pickle.loads(pickle.dumps(double)) is double
    assert pickle.loads(pickle.dumps(up.jit(nn.Tanh())))(up.zeros(1)).item() == 0


def test_it_exports_and_checkpoints(tmp_path):
    model, x = up.jit(nn.Sequential(nn.Linear(2, 2), nn.Tanh())), up.randn(3, 2, requires_grad=True)
    up.export(model, x, tmp_path / "m.om")
    (result,) = up.Model(tmp_path / "m.om").run({"input": x.detach().numpy()})
    np.testing.assert_allclose(result, model(x).tolist(), atol=1e-6)
    expected = up.autograd.grad(model(x).sum(), x)
    assert_close(up.autograd.grad(up.checkpoint(model, x).sum(), x), expected)
    assert_close(up.autograd.grad(up.jit(lambda x: up.checkpoint(model, x))(x).sum(), x), expected)


def test_it_keeps_no_argument_alive_and_can_be_collected():
    model = nn.Linear(2, 2)
    model.fast = up.jit(model.forward)
    x = up.ones(2, requires_grad=True)
    model.fast(x)
    references = [weakref.ref(x), weakref.ref(model)]
    del x, model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_threads_share_it():
    fast, failures = up.jit(lambda x, w: (x * w).tanh().sum(0)), []
    w = up.randn(300, requires_grad=True)

    def work(rows):
        for _ in range(10):
            x = up.randn(rows, 300)
            got, wanted = fast(x, w), (x * w).tanh().sum(0)
            pairs = (got, wanted), [up.autograd.grad(y.sum(), w)[0] for y in (got, wanted)]
            failures.extend(rows for a, b in pairs if not up.allclose(a, b, atol=1e-3))

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (150, 150, 170, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert failures == []


def test_many_traces_give_one_warning():
    fast, x = up.jit(lambda x, by: x * by), up.ones(1)
    with pytest.warns(UserWarning, match="more than 64 times") as caught:
        assert [fast(x, by).item() for by in range(70)] == list(range(70))
    assert len(caught) == 1
