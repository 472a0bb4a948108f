"""Where Upslope's released behaviour differs from PyTorch's, it gives way once it has that name."""

import functools
from typing import Any

import numpy as np

import upslope as up
from upslope import _core
from upslope._core import Context, DType, Size, Tensor
from upslope.torch._extend import extends
from upslope.torch._subclassing import construct_with_history


def _with_factor_first(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The older `addcdiv(x, value, a, b)`, where Upslope's own takes the value last."""
    if len(args) == 4:
        return operator(args[0], *args[2:], args[1], **kwargs)
    return operator(*args, **kwargs)


def present_as_torch() -> None:
    construct, show = Tensor.__init__, Tensor.__repr__
    save = Context.save_for_backward
    named_values, all_saved = (vars(Context)[n].fget for n in ("saved_variables", "saved_tensors"))

    @extends(Tensor)
    class _Tensor:
        data = property(_core._unchecked_alias, vars(Tensor)["data"].fset)

        def __init__(self: Any, *args: Any, **options: Any) -> None:
            if len(args) == 1 and isinstance(args[0], Tensor) and not options:
                return construct_with_history(self, args[0])
            if len(args) == 1 and isinstance(args[0], np.ndarray):
                args = (up.as_tensor(args[0], options.get("dtype", up.get_default_dtype())),)
            elif len(args) == 1 and not isinstance(args[0], Tensor):
                options.setdefault("dtype", up.get_default_dtype())
            return construct(self, *args, **options)

        def __array_wrap__(self, array: Any, *details: Any) -> Tensor:
            return up.from_numpy(array)  # so np.exp(x) is a tensor

        def __repr__(self: Any) -> str:
            return show(self).replace("dtype=upslope.", "dtype=torch.")

    @extends(Context)
    class _Context:
        saved_variables = property(lambda ctx: named_values(ctx) or ctx.saved_tensors)

        def save_for_backward(self: Any, *tensors: Any) -> None:
            """Keeps tensors for backward, in place of those of an earlier call."""
            save(self, *tensors)
            self._saved_counts = (*getattr(self, "_saved_counts", ()), len(tensors))

        @property
        def saved_tensors(self: Any) -> Any:
            saved, counts = all_saved(self), getattr(self, "_saved_counts", ())
            # `jvp` may be given other tensors.
            return saved[sum(counts[:-1]) :] if len(saved) == sum(counts) else saved

    setattr(DType, "__repr__", lambda self: f"torch.{self.name}")  # noqa: B010
    setattr(Size, "__repr__", lambda self: f"torch.Size({list(self)})")  # noqa: B010
    Tensor.__module__ = "torch"  # by which libraries such as opt_einsum choose their functions
    Tensor._unpack_nested_lists(True)
    _core._share_gradient_among_hooks(True)
    for name in ("addcdiv", "addcdiv_"):
        up.ops.register_function(name, functools.partial(_with_factor_first, getattr(Tensor, name)))
