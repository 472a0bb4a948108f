"""Derivatives of whole functions. src/autograd/forward_mode.h explains forward mode."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from upslope import _core
from upslope._core import Error, Tensor
from upslope._modes import enable_grad
from upslope._operators import arange, ones_like, stack, zeros_like

# A derivative for each of some tensors. None stands for zeros, and costs nothing.
Vectors = Sequence[Tensor | None]


def _grad(outputs: Vectors, inputs: Vectors, given: Vectors, create_graph: bool) -> Vectors:
    """`grad` that keeps the graph, and skips tensors that are None or require no gradient."""
    pairs = zip(outputs, given, strict=True)
    roots = [(y, g) for y, g in pairs if y is not None and g is not None and y.requires_grad]
    wanted = [x for x in inputs if x is not None]
    if not (roots and wanted):
        return [None] * len(inputs)
    tensors, gradients = zip(*roots, strict=True)
    found = iter(_core.grad(tensors, wanted, gradients, True, create_graph, allow_unused=True))
    return [None if x is None else next(found) for x in inputs]


def or_zeros(vectors: Vectors, like: Iterable[Tensor]) -> list[Tensor]:
    return [zeros_like(x) if v is None else v for v, x in zip(vectors, like, strict=True)]


def _checked(derivatives: Vectors, strict: bool) -> Vectors:
    if strict and any(derivative is None for derivative in derivatives):
        raise Error("an output does not depend on an input; pass strict=False to get zeros")
    return derivatives


def check_vectors(name: str, vectors: Sequence[Any], like: Sequence[Tensor]) -> None:
    given = [tuple(v.shape) if isinstance(v, Tensor) else type(v).__name__ for v in vectors]
    if given != (wanted := [tuple(x.shape) for x in like]):
        raise Error(f"{name} must be tensors of the shapes {wanted}, not {given}")


def make_variables(tensors: Iterable[Any]) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors to differentiate by, and copies of them that the function may write to."""
    variables = []
    with enable_grad():
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise Error(f"a derivative needs tensors as inputs, not {type(tensor).__name__}")
            variables.append(_core._make_variable(tensor))
        return variables, [variable.clone() for variable in variables]


class Recording:
    """The Jacobian of some recorded outputs by some inputs, as a linear map."""

    def __init__(self, outputs: Iterable[Any], inputs: Iterable[Tensor]) -> None:
        self.outputs: list[Tensor] = list(outputs)
        self.inputs = list(inputs)
        for output in self.outputs:
            if not isinstance(output, Tensor):
                raise Error(f"the function must return tensors, not {type(output).__name__}")

    def vjp(self, gradients: Vectors, create_graph: bool = False) -> Vectors:
        """The inputs' gradients, given the outputs'."""
        return _grad(self.outputs, self.inputs, gradients, create_graph)

    @functools.cached_property
    def _transposed(self) -> tuple[Vectors, Vectors]:
        """The inputs' gradients, recorded as a function of placeholders for the outputs'."""
        placeholders = [
            _core._make_variable(zeros_like(y)) if y.requires_grad else None for y in self.outputs
        ]
        roots = [y for y in self.outputs if y.requires_grad]
        used = [u for u in placeholders if u is not None]
        return _core._linearize(roots, self.inputs, used), placeholders

    def jvp(self, tangents: Vectors, create_graph: bool = False) -> Vectors:
        """The outputs' tangents, given the inputs'."""
        return _grad(*self._transposed, tangents, create_graph)

    def jacobians(
        self, is_forward: bool, create_graph: bool = False, strict: bool = False
    ) -> list[list[Tensor]]:
        """A block for each output and input. It takes a pass for each column, or for each row."""
        sources, targets = (self.inputs, self.outputs)[:: 1 if is_forward else -1]
        blocks: list[list[Tensor]] = [[] for _ in self.outputs]
        for i, source in enumerate(sources):
            positions = arange(source.numel(), device=source.device).reshape(source.shape)
            units: list[Tensor | None] = [None] * len(sources)
            lines = []
            for element in range(source.numel()):
                units[i] = (positions == element).to(source.dtype)
                line = (self.jvp if is_forward else self.vjp)(units, create_graph)
                lines.append(or_zeros(_checked(line, strict), targets))
            for j, target in enumerate(targets):
                shape = (
                    (*target.shape, *source.shape) if is_forward else (*source.shape, *target.shape)
                )
                parts = [line[j] for line in lines]
                with enable_grad():
                    block = stack(parts, -1 if is_forward else 0) if parts else target.new_zeros(0)
                    blocks[j if is_forward else i].append(block.reshape(shape))
        return blocks


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _shaped_like(model: Any, values: Iterable[Any]) -> Any:
    """A tuple if `model` is a sequence, and else the only value."""
    return tuple(values) if isinstance(model, tuple | list) else next(iter(values))


def _record(
    func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool
) -> tuple[Recording, Any]:
    """Calls the function. It also returns the result, as the caller should get it."""
    variables, arguments = make_variables(as_tuple(inputs))
    with enable_grad():
        result = func(*arguments)
    recording = Recording(as_tuple(result), variables)
    for index, output in enumerate(recording.outputs):
        if strict and not output.requires_grad:
            raise Error(f"output {index} depends on no input; pass strict=False to get zeros")
    outputs = (y if create_graph else y.detach() for y in recording.outputs)
    return recording, _shaped_like(result, outputs)


def _vectors(v: Any, like: list[Tensor]) -> Vectors:
    if v is None and (len(like) != 1 or like[0].numel() != 1):
        raise Error("v can be left out only where it would be one number")
    vectors = (ones_like(like[0]),) if v is None else as_tuple(v)
    check_vectors("v", vectors, like)
    return vectors


def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, and the product of `v` and its Jacobian: the inputs' gradients.

    `inputs` and the function's result are each a tensor or a tuple of them, and `v` is like the
    result. The inputs need not require gradients. With `create_graph` the results can be
    differentiated in turn. With `strict`, an unused input raises `Error` rather than giving zeros.
    """
    recording, result = _record(func, inputs, create_graph, strict)
    gradients = _checked(recording.vjp(_vectors(v, recording.outputs), create_graph), strict)
    return result, _shaped_like(inputs, or_zeros(gradients, recording.inputs))


def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """Returns `func(*inputs)`, and the product of its Jacobian and `v`: the outputs' tangents.

    `v` is like `inputs`; the rest is as for `vjp`. It costs a forward and two backward passes. A
    `Function` contributes its `jvp` method, or else its `backward`, if that is differentiable.

    ```python
    y, slope = up.autograd.jvp(up.sin, up.zeros(3), up.ones(3))
    ```
    """
    recording, result = _record(func, inputs, create_graph, strict)
    tangents = _checked(recording.jvp(_vectors(v, recording.inputs), create_graph), strict)
    return result, _shaped_like(result, or_zeros(tangents, recording.outputs))


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    *,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each element of `func(*inputs)` by each element of the inputs.

    A block has an output's axes and then an input's. With tuples of both, `result[i][j]` is that of
    output i by input j. It takes a pass for each element of the outputs, or with the strategy
    "forward-mode" for each of the inputs. The other arguments are as for `vjp`.
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise Error(f"the strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    recording, result = _record(func, inputs, create_graph, strict)
    blocks = recording.jacobians(strategy == "forward-mode", create_graph, strict)
    return _shaped_like(result, (_shaped_like(inputs, row) for row in blocks))


class Gradient:
    """The recorded gradient of a function whose result is one number, in the form of `inputs`."""

    value: Tensor  # the function's, in the last call

    def __init__(self, func: Callable[..., Any], inputs: Any, strict: bool) -> None:
        self._func, self._inputs, self._strict = func, inputs, strict

    def __call__(self, *arguments: Tensor) -> Any:
        recording, self.value = _record(self._func, arguments, True, self._strict)
        if not isinstance(self.value, Tensor) or self.value.numel() != 1:
            raise Error("a Hessian needs a function whose result is one number")
        gradients = _checked(recording.vjp([ones_like(self.value)], True), self._strict)
        return _shaped_like(self._inputs, or_zeros(gradients, arguments))


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    *,
    strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of `func(*inputs)`, which must be one number.

    It is the `jacobian` of the gradient, and takes the same arguments.
    """
    return jacobian(Gradient(func, inputs, strict), inputs, create_graph, strict, strategy=strategy)
