"""Mixed precision: `autocast`, and the scaling of a loss that keeps float16 gradients in range."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import upslope as up
from upslope import _autocast, _core
from upslope._autocast import autocast
from upslope._core import DType, Error, Tensor

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_available",
    "is_autocast_enabled",
]


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` applies to that kind of device."""
    return device_type in ("cpu", "cuda", "opencl")


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether `autocast` is on for that kind of device, in this thread."""
    return _core._autocast_dtype(device_type != "cpu") is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The type that `autocast` uses there, or would use by default."""
    on_gpus = device_type != "cpu"
    return _core._autocast_dtype(on_gpus) or _autocast.usual_dtype(on_gpus)


# The older names, which are those of one kind of device.
is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str = "cuda",
    cast_inputs: DType | None = None,
) -> Any:
    """Decorates a Function's `forward`. Under autocast, it runs in `cast_inputs` if given."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def convert(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        follows = (
            isinstance(value, Tensor) and value.is_floating_point() and value.dtype != up.float64
        )
        return value.to(cast_inputs) if follows else value

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        converts = cast_inputs is not None and is_autocast_enabled(device_type)
        with autocast(device_type, enabled=is_autocast_enabled(device_type) and not converts):
            ctx._restore_autocast = _autocast.as_now()
            return fwd(ctx, *(convert(args) if converts else args), **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cuda") -> Any:
    """Decorates a Function's `backward`, to run under the autocast that `custom_fwd` saw."""
    if bwd is None:
        return custom_bwd

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with ctx._restore_autocast():
            return bwd(ctx, *grads)

    return backward


class GradScaler:
    """Scales a loss up, and skips the optimiser's step if a gradient then overflows.

    After an overflow the scale is multiplied by `backoff_factor`, and after `growth_interval` steps
    without one by `growth_factor`. For "cuda" on a machine that has none, it warns and is disabled.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if (
            enabled
            and device == "cuda"
            and not importlib.import_module("upslope.torch.cuda").is_available()
        ):
            warnings.warn("GradScaler is disabled, since there is no CUDA device", stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._state: dict[str, Any] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._is_finite: dict[int, bool] = {}  # for each optimiser that has been unscaled

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The factor by which `scale` multiplies."""
        return float(self._state["scale"]) if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self.get_scale()
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimiser's gradients by the scale, as is needed before clipping them."""
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise Error("unscale_ has been called for this optimiser since the last update()")
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [each.grad.detach() for each in parameters if each.grad is not None]
        checks = [each.div_(self.get_scale()).isfinite().all() for each in gradients]
        self._is_finite[id(optimizer)] = all(checks)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients, and steps the optimiser if they are all finite."""
        if self._enabled and id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        return optimizer.step(*args, **kwargs) if self._is_finite.get(id(optimizer), True) else None

    def update(self, new_scale: float | None = None) -> None:
        """Adjusts the scale after all optimisers have stepped, or sets it to `new_scale`."""
        state, is_finite = self._state, all(self._is_finite.values())
        self._is_finite.clear()
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif self._enabled:
            state["_growth_tracker"] += 1
            if not is_finite or state["_growth_tracker"] == state["growth_interval"]:
                state["scale"] *= state["growth_factor" if is_finite else "backoff_factor"]
                state["_growth_tracker"] = 0

    def state_dict(self) -> dict[str, Any]:
        """The scale and its settings; empty if it is disabled."""
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        self._state.update(state_dict)
