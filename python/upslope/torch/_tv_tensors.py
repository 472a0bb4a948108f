"""Lets torchvision's `TVTensor`, the base of its images and boxes, work without __torch_function__.

Its override makes every result a plain tensor, as Upslope's are, except those of a few methods. So
it is enough to call it for those.
"""

from typing import Any

from upslope._core import Tensor
from upslope.torch._inert import ignored


def _overridden(method: Any) -> Any:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__torch_function__(method, (type(self),), (self, *args), kwargs)

    return call


def adopt(kind: Any) -> bool:
    """Whether this subclass of `Tensor` is torchvision's, which is then made to work."""
    if (kind.__module__.partition(".")[0], kind.__name__) != ("torchvision", "TVTensor"):
        return False
    kind.__init__ = ignored  # its __new__ returns a finished tensor
    for name in ("clone", "detach", "pin_memory", "requires_grad_", "to"):
        setattr(kind, name, _overridden(getattr(Tensor, name)))
    return True
