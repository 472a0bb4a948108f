"""Compares gradients with central differences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upslope import _core
from upslope import _operators as ops
from upslope._core import Error, Tensor
from upslope._derivatives import Recording, as_tuple
from upslope._modes import enable_grad, no_grad

Array = NDArray[np.float64]


def _tensors_in(results: object) -> Iterator[Tensor]:
    if isinstance(results, Tensor):
        yield results
    elif isinstance(results, tuple | list | Mapping):
        for part in results.values() if isinstance(results, Mapping) else results:
            yield from _tensors_in(part)


def _is_floating(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _values_of(tensor: Tensor) -> Array:
    return np.array(tensor.detach().double().numpy()).ravel()


def _name_of(function: object) -> str:
    owner = getattr(function, "__self__", function)
    return str(getattr(owner, "__name__", owner))


class _Check:
    """One comparison. It works on float64 copies, so the caller's tensors are left unchanged."""

    def __init__(self, function: Callable[..., Any], inputs: Any, check: str) -> None:
        self._function = function
        self._title = f"{check} of {_name_of(function)}"
        self._random_state = _core.get_rng_state()
        self.inputs = [
            ops.tensor(x.double(), requires_grad=x.requires_grad) if _is_floating(x) else x
            for x in as_tuple(inputs)
        ]
        self.varied = [i for i, x in enumerate(self.inputs) if _is_floating(x) and x.requires_grad]
        if not self.varied:
            raise Error(f"{self._title}: no input requires a gradient")

    def outputs(self, inputs: Sequence[Any]) -> list[Tensor]:
        """The floating results. Each call gets the same random numbers, and its own clones."""
        _core.set_rng_state(self._random_state)
        with enable_grad():
            results = self._function(*(x.clone() if _is_floating(x) else x for x in inputs))
        tensors = list(_tensors_in(results))
        if not tensors:
            raise Error(f"{self._title}: the result holds no tensor, so there is nothing to check")
        return [y for y in tensors if _is_floating(y)]

    def _differences(self, index: int, eps: float) -> Iterator[list[Array]]:
        """For each element of input `index`, the central difference of each output."""
        x = self.inputs[index]
        for element in range(x.numel()):
            sides = []
            for step in (eps, -eps):
                moved = ops.tensor(x, requires_grad=True)
                with no_grad():
                    moved.view(-1)[element] += step
                inputs = [*self.inputs[:index], moved, *self.inputs[index + 1 :]]
                sides.append([_values_of(y) for y in self.outputs(inputs)])
            yield [(high - low) / (2 * eps) for high, low in zip(*sides, strict=True)]

    def first_mismatch(
        self, eps: float, atol: float, rtol: float, names: list[str], modes: dict[str, bool]
    ) -> str | None:
        """`modes` says whether to check "jvp", and whether "backward"."""
        if eps == 0:
            raise Error(f"{self._title}: eps is the step of the differences, and cannot be 0")
        if not any(modes.values()):
            raise Error(f"{self._title}: both forward and backward mode are turned off")
        outputs = self.outputs(self.inputs)
        # An output that is marked non-differentiable is not checked.
        checked = [i for i, y in enumerate(outputs) if y.requires_grad] or range(len(outputs))
        recording = Recording((outputs[i] for i in checked), (self.inputs[i] for i in self.varied))
        recorded = {
            (mode, output): [_values_of(block) for block in blocks]
            for mode in filter(modes.get, modes)
            for output, blocks in zip(checked, recording.jacobians(mode == "jvp"), strict=True)
        }
        for column, index in enumerate(self.varied):
            x = self.inputs[index]
            for element, derivatives in enumerate(self._differences(index, eps)):
                for (mode, output), jacobians in recorded.items():
                    claimed, measured = jacobians[column][element :: x.numel()], derivatives[output]
                    wrong = ~np.isclose(claimed, measured, rtol, atol)
                    for row in np.flatnonzero(wrong):
                        return (
                            f"{self._title}: for {names[index]}, element "
                            f"{_position(element, x)}, {mode} gives "
                            f"{claimed[row]:.9g} but finite differences give {measured[row]:.9g} "
                            f"(output {output}, element {_position(int(row), outputs[output])})"
                        )
        return None


def _position(element: int, tensor: Tensor) -> list[int]:
    return [int(index) for index in np.unravel_index(element, tensor.shape)]


def _verdict(mismatch: str | None, raise_exception: bool) -> bool:
    if mismatch is not None and raise_exception:
        raise Error(mismatch)
    return mismatch is None


def _names(kind: str, count: int) -> list[str]:
    return [f"{kind} {index}" for index in range(count)]


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    *,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
) -> bool:
    """Checks the gradients of `func(*inputs)` against central differences with the step `eps`.

    Each input that requires a gradient is checked, on a float64 copy. A derivative passes if it is
    within `atol + rtol * abs(difference)`. The function is called twice for each input element, so
    keep the inputs small. `check_forward_ad` checks forward mode too, and so each Function's `jvp`;
    `check_backward_ad=False` then checks it alone.

    Returns True if all pass. Otherwise it raises `Error`, naming the input, the element and both
    values, or returns False if `raise_exception` is off.

    ```python
    up.gradcheck(up.tanh, up.randn(5, requires_grad=True))
    ```
    """
    check = _Check(func, inputs, "gradcheck")
    modes = {"jvp": check_forward_ad, "backward": check_backward_ad}
    mismatch = check.first_mismatch(eps, atol, rtol, _names("input", len(check.inputs)), modes)
    return _verdict(mismatch, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    *,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
) -> bool:
    """Checks second derivatives, by running `gradcheck` on the backward pass of `func`.

    That pass is differentiated by the inputs and by `grad_outputs`, the gradients that it starts
    from. By default those are random numbers from a fixed seed.
    """
    forward = _Check(func, inputs, "gradgradcheck")
    count = len(forward.inputs)
    if grad_outputs is None:
        random = np.random.default_rng(0)
        grad_outputs = [
            ops.tensor(random.uniform(0.5, 1.5, y.shape), device=y.device, requires_grad=True)
            for y in forward.outputs(forward.inputs)
            if y.requires_grad
        ]

    def backward(*values: Any) -> tuple[Tensor, ...]:
        outputs = [y for y in forward.outputs(values[:count]) if y.requires_grad]
        varied = [values[i] for i in forward.varied]
        gradients = _core.grad(
            outputs, varied, values[count:], create_graph=True, materialize_grads=True
        )
        # A gradient with no history has a derivative of zero, and that must be checked too.
        return tuple(g if g.requires_grad else g.requires_grad_() for g in gradients)

    backward.__name__ = _name_of(func)
    check = _Check(backward, [*forward.inputs, *as_tuple(grad_outputs)], "gradgradcheck")
    names = _names("input", count) + _names("incoming gradient", len(check.inputs) - count)
    modes = {"jvp": check_forward_ad, "backward": check_backward_ad}
    return _verdict(check.first_mismatch(eps, atol, rtol, names, modes), raise_exception)


def numerical_gradient_check(func: Callable[..., Any], input: Any, eps: float = 1e-5) -> bool:
    """Runs `gradcheck` on every floating input, whether or not it requires a gradient."""
    inputs = [x.detach().requires_grad_() if _is_floating(x) else x for x in as_tuple(input)]
    return gradcheck(func, inputs, eps=eps)
