"""Layers that take the size of their input from their first call."""

from typing import Any

from upslope import nn
from upslope._core import Error, Tensor
from upslope._modes import no_grad
from upslope.torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyLinear",
    "LazyModuleMixin",
]


def _own_tensors(module: Any) -> dict[str, Any]:
    return {**module._parameters, **module._buffers}


def _initialize(module: Any, args: Any, kwargs: Any) -> None:
    with no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise Error(f"initialize_parameters of {type(module).__name__} left a tensor without shape")
    for handle in vars(module).pop("_lazy_hooks"):
        handle.remove()
    module.__class__ = module.cls_to_become or type(module)


def _take_shapes(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, tensor in _own_tensors(module).items():
        if is_lazy(tensor) and prefix + name in state and not is_lazy(state[prefix + name]):
            tensor.materialize(state[prefix + name].shape)


class LazyModuleMixin:
    """Gives a module's first arguments to its `initialize_parameters`, before `forward` runs.

    That must `materialize` its uninitialised tensors. The module then becomes a `cls_to_become`.
    """

    cls_to_become: type | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy_hooks = [
            self.register_forward_pre_hook(_initialize, with_kwargs=True),
            self.register_load_state_dict_pre_hook(_take_shapes),
        ]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        save = super()._save_to_state_dict  # type: ignore[misc]
        save(destination, prefix, keep_vars or self.has_uninitialized_params())

    def has_uninitialized_params(self) -> bool:
        """Whether one of the module's own parameters or buffers has no shape yet."""
        return any(map(is_lazy, _own_tensors(self).values()))


class _LazyLayer(LazyModuleMixin):
    """Starts with an input size of 0, and takes its tensors from a layer of the real size."""

    cls_to_become: Any
    _size_name: str
    _size_axis: int

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        self._arguments = args, kwargs
        for name, tensor in _own_tensors(self).items():
            if tensor is not None and tensor.ndim > 0:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def reset_parameters(self: Any) -> None:
        """Draws the parameters, if they have their shapes."""
        if hasattr(self, "_arguments") and not self.has_uninitialized_params():
            self.cls_to_become.reset_parameters(self)

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Takes the input's size, and draws the parameters unless they have been loaded."""
        size, (args, kwargs) = input.shape[self._size_axis], self._arguments
        setattr(self, self._size_name, size)
        if lazy := {name: x for name, x in _own_tensors(self).items() if is_lazy(x)}:
            layer = self.cls_to_become(size, *args, **kwargs)
            for name, tensor in lazy.items():
                tensor.materialize(getattr(layer, name).shape)
                tensor.copy_(getattr(layer, name))


def _lazy(kind: type, size_name: str, size_axis: int) -> Any:
    members = {"cls_to_become": kind, "_size_name": size_name, "_size_axis": size_axis}
    members["__doc__"] = f"`{kind.__name__}` without `{size_name}`, which the first input gives."
    return type(f"Lazy{kind.__name__}", (_LazyLayer, kind), {"__module__": __name__, **members})


LazyLinear = _lazy(nn.Linear, "in_features", -1)
LazyConv1d = _lazy(nn.Conv1d, "in_channels", -2)
LazyConv2d = _lazy(nn.Conv2d, "in_channels", -3)
LazyConv3d = _lazy(nn.Conv3d, "in_channels", -4)
LazyConvTranspose1d = _lazy(nn.ConvTranspose1d, "in_channels", -2)
LazyConvTranspose2d = _lazy(nn.ConvTranspose2d, "in_channels", -3)
LazyConvTranspose3d = _lazy(nn.ConvTranspose3d, "in_channels", -4)
LazyBatchNorm1d = _lazy(nn.BatchNorm1d, "num_features", 1)
LazyBatchNorm2d = _lazy(nn.BatchNorm2d, "num_features", 1)
LazyBatchNorm3d = _lazy(nn.BatchNorm3d, "num_features", 1)
