"""`torch.func`: transforms of functions over nests of tensors. They nest in any order."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import upslope as up
from upslope import _core
from upslope._core import Error, Tensor
from upslope._derivatives import Recording, check_vectors, make_variables, or_zeros
from upslope.torch._stateless import _reparametrize_module as _reparametrize_module
from upslope.torch._stateless import functional_call, stack_module_state
from upslope.torch._vmap import vmap
from upslope.torch.autograd.forward_ad import check_all_recorded
from upslope.torch.utils._pytree import TreeSpec, tree_flatten, tree_map

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


class _Call(Recording):
    """One recorded call of `func(primals)`. Its results keep their history only if something
    outside it can use that: an enclosing transform, or a tensor that requires a gradient."""

    def __init__(self, func: Function, primals: Any, has_aux: bool, is_forward: bool) -> None:
        leaves, self.input_outline = tree_flatten(primals)
        if not leaves:
            raise Error("there is no tensor to differentiate by")
        variables, arguments = make_variables(leaves)
        with up.enable_grad():
            gaps = _core._recording_gaps()
            result = func(self.input_outline.unflatten(arguments))
            if is_forward:
                check_all_recorded(gaps)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise Error("with has_aux, the function must return a pair: its result, and anything")
        result, aux = result if has_aux else (result, None)
        outputs, self.output_outline = tree_flatten(result)
        super().__init__(outputs, variables)
        self.result, self.aux = self._released(result), (self._released(aux),) * has_aux

    def needs_graph(self, tensors: Iterable[Any]) -> bool:
        tensors = [each for each in tensors if isinstance(each, Tensor)]
        return _core.is_grad_enabled() and _core._reaches_before(tensors, self.inputs[0])

    def _released(self, tree: Any) -> Any:
        if self.needs_graph(tree_flatten(tree)[0]):
            return tree
        return tree_map(lambda x: x.detach() if isinstance(x, Tensor) else x, tree)

    def _leaves(
        self, name: str, tree: Any, outline: TreeSpec, like: list[Tensor]
    ) -> tuple[Any, bool]:
        try:
            vectors = outline.flatten_up_to(tree)
        except ValueError:
            raise Error(f"the {name} are not nested as the values that they belong to") from None
        check_vectors(f"the {name}", vectors, like)
        is_recorded = _core.is_grad_enabled() and any(v.requires_grad for v in vectors)
        return vectors, is_recorded or self.needs_graph(self.outputs)

    def pull_back(self, cotangents: Any) -> Any:
        gradients = self.vjp(
            *self._leaves("cotangents", cotangents, self.output_outline, self.outputs)
        )
        return self.input_outline.unflatten(or_zeros(gradients, self.inputs))

    def push_forward(self, tangents: Any, strict: bool = False) -> Any:
        found = self.jvp(*self._leaves("tangents", tangents, self.input_outline, self.inputs))
        if strict and any(tangent is None for tangent in found):
            raise Error("an output depends on no input; pass strict=False to get zeros")
        return self.output_outline.unflatten(or_zeros(found, self.outputs))


def _call_by_positions(
    func: Function, argnums: Positions, args: Sequence[Any], kwargs: Any, **options: bool
) -> _Call:
    """Records a call in which the arguments at `argnums` vary."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    places = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
    if len(set(places)) != len(numbers):
        raise Error(f"argnums is {argnums}, but must name distinct ones of {len(args)} argument(s)")

    def call(primals: Any) -> Any:
        varied = dict(zip(places, [primals] if isinstance(argnums, int) else primals, strict=True))
        return func(*(varied.get(place, each) for place, each in enumerate(args)), **kwargs)

    primals = tuple(args[place] for place in places)
    return _Call(call, primals[0] if isinstance(argnums, int) else primals, **options)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the function returns the gradient and then all that `func` returned."""

    @functools.wraps(func, updated=())
    def differentiate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _call_by_positions(func, argnums, args, kwargs, has_aux=has_aux, is_forward=False)
        if not isinstance(call.result, Tensor) or call.result.ndim != 0:
            raise Error("grad needs a function whose result has no axes; use jacrev or vjp")
        gradient = call.pull_back(up.ones_like(call.result))
        return gradient, (call.result, *call.aux) if has_aux else call.result

    return differentiate


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `func` by its arguments at `argnums`.

    With `has_aux`, `func` returns a pair, whose second part is passed on after the gradient.
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiate


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Returns `func(*primals)`, and a function from its gradient to those of the primals."""
    call = _Call(lambda args: func(*args), primals, has_aux, is_forward=False)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: Any = None) -> Any:
        with up.set_grad_enabled(up.is_grad_enabled() if create_graph is None else create_graph):
            return call.pull_back(cotangents)

    return call.result, pull_back, *call.aux


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Returns `func(*primals)` and its tangent, given a tuple with those of the primals."""
    if not isinstance(primals, tuple):
        raise Error(f"jvp takes its primals as a tuple, not as a {type(primals).__name__}")
    call = _Call(lambda args: func(*args), primals, has_aux, is_forward=True)
    return call.result, call.push_forward(tangents, strict), *call.aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """Returns `func(*primals)`, and a function from the primals' tangents to its tangent."""
    call = _Call(lambda args: func(*args), primals, has_aux=False, is_forward=True)
    return call.result, lambda *tangents: call.push_forward(tangents)


def _jacobian(func: Function, argnums: Positions, has_aux: bool, is_forward: bool) -> Function:
    @functools.wraps(func, updated=())
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        call = _call_by_positions(
            func, argnums, args, kwargs, has_aux=has_aux, is_forward=is_forward
        )
        blocks = call.jacobians(is_forward, call.needs_graph(call.outputs))
        result = call.output_outline.unflatten(map(call.input_outline.unflatten, blocks))
        return (result, *call.aux) if has_aux else result

    return differentiate


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, by a pass for each element of its result."""
    return _jacobian(func, argnums, has_aux, is_forward=False)


def jacfwd(
    func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """A function that gives the Jacobian of `func`, by a pass for each element of its arguments.

    `func` runs once, so every column has the same random numbers.
    """
    if randomness == "different":
        raise Error("jacfwd calls the function once, so its randomness cannot be 'different'")
    return _jacobian(func, argnums, has_aux, is_forward=True)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
