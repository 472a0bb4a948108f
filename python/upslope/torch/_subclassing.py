"""Subclasses of `Tensor`. Operators give plain tensors for them, and never call their overrides."""

from typing import Any

from upslope._core import Error, Tensor, is_grad_enabled
from upslope.torch._extend import extends
from upslope.torch._inert import ignored

_construct = Tensor.__init__


def construct_with_history(instance: Tensor, source: Tensor) -> None:
    """Makes it share the source's memory, or be a recorded copy if that needs a gradient."""
    is_recorded = source.requires_grad and is_grad_enabled()
    _construct(instance, source.detach().clone() if is_recorded else source)
    if is_recorded:
        instance.copy_(source)


def _refuse_overrides(self: Tensor, *args: Any, **kwargs: Any) -> None:
    raise Error(
        f"{type(self).__name__} defines __torch_function__ or __torch_dispatch__, which Upslope "
        "never calls for a tensor; use a plain one"
    )


def _allocate(kind: Any) -> Any:
    instance = Tensor.__new__(kind)
    if kind.__init__ is _refuse_overrides:
        _refuse_overrides(instance)
    return instance


def _overridden(method: Any) -> Any:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__torch_function__(method, (type(self),), (self, *args), kwargs)

    return call


def _adopt_tv_tensor(kind: Any) -> None:
    """Torchvision's override gives plain tensors too, except from these few methods."""
    kind.__init__ = ignored  # its __new__ returns a finished tensor
    for name in ("clone", "detach", "pin_memory", "requires_grad_", "to"):
        setattr(kind, name, _overridden(getattr(Tensor, name)))


@extends(Tensor)
class _Subclassing:
    def __init_subclass__(cls: Any, **options: Any) -> None:
        super(Tensor, cls).__init_subclass__(**options)  # type: ignore[misc]
        overrides = map(vars(cls).get, ("__torch_function__", "__torch_dispatch__"))
        if (cls.__module__.partition(".")[0], cls.__name__) == ("torchvision", "TVTensor"):
            _adopt_tv_tensor(cls)
        elif any(isinstance(each, classmethod) for each in overrides):
            cls.__init__ = _refuse_overrides

    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: bool = False) -> Any:
        _construct(instance := _allocate(cls), data, requires_grad=require_grad)
        return instance

    def as_subclass(self: Any, cls: type) -> Any:
        construct_with_history(instance := _allocate(cls), self)
        return instance
