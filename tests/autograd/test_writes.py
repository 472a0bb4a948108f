"""Views and writes in place: NumPy runs the same program, and finite differences check it."""

import numpy as np
import pytest

import upslope as up
from write_programs import run_program


@pytest.mark.parametrize("seed", range(300))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(-1, 1, shape) for shape in [(3, 2), (2,)]]
    inputs = [up.tensor(array, requires_grad=True) for array in arrays]
    assert run_program(seed, *inputs).item() == pytest.approx(run_program(seed, *arrays), 1e-12)
    assert up.gradcheck(lambda *xs: run_program(seed, *xs), inputs, rtol=1e-5)
    if seed < 60:
        assert up.gradgradcheck(lambda *xs: run_program(seed, *xs), inputs, rtol=1e-5)


def test_a_write_to_a_reshaped_copy_keeps_the_rest_of_its_gradient():
    x = up.ones(2, 3, requires_grad=True)
    flat = x.T.reshape(-1)
    flat[0] = 0
    flat.sum().backward()
    assert x.grad.tolist() == [[0, 1, 1], [1, 1, 1]]


def test_parts_of_a_split_may_be_written():
    x = up.ones(4, requires_grad=True)
    y = x * 1
    left, right = y.split(2)
    left *= 3
    (y.sum() + right.sum()).backward()
    assert x.grad.tolist() == [3, 3, 2, 2]


def test_a_leaf_changes_only_under_no_grad():
    x = up.ones(2, requires_grad=True)
    for target in (x, x[0]):
        with pytest.raises(up.Error, match="leaf tensor"):
            target.add_(1)
    with up.no_grad():
        x -= 0.5
    x.data *= 4
    assert (x.tolist(), x.is_leaf, x.requires_grad) == ([2, 2], True, True)


def test_a_view_made_under_no_grad_cannot_take_a_recorded_write():
    y = up.ones(2, requires_grad=True) * 1
    with up.no_grad():
        view = y[0]
    with pytest.raises(up.Error, match="made under no_grad"):
        view.mul_(2)


@pytest.mark.parametrize("alias", [lambda y: y, lambda y: y[0], lambda y: y.data, up.detach])
def test_changing_a_saved_tensor_is_an_error(alias):
    y = up.ones(2, requires_grad=True) * 1
    z = y * y
    alias(y).add_(1)
    with pytest.raises(up.Error, match=r"MulFunction: .* changed in place"):
        z.sum().backward()


def test_memory_shared_with_numpy_is_copied_when_it_is_saved():
    array, own, w = np.full(2, 3.0), up.full((2,), 5.0), up.ones(2, requires_grad=True)
    exported = own.numpy()
    y = w * up.from_numpy(array) * own
    array[:] = exported[:] = 0
    y.sum().backward()
    assert w.grad.tolist() == [15, 15]


def test_saved_memory_is_shared_read_only_or_as_a_copy():
    x = up.full((2,), 3.0, requires_grad=True)
    y = x * x
    assert not x.numpy().flags.writeable
    assert not np.asarray(x.detach()).flags.writeable
    np.from_dlpack(x.detach())[:] = 0
    y.sum().backward()
    assert x.grad.tolist() == [6, 6]
    assert x.numpy().flags.writeable


def test_a_view_outlives_a_change_of_its_base_data():
    base, w = up.zeros(8), up.ones(2, requires_grad=True)
    view = base[6:]
    base.data = base.data[:2]
    view.add_(w).sum().backward()
    assert w.grad.tolist() == [1, 1]
