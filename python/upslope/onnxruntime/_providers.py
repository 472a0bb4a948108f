"""Execution providers, which are ONNX Runtime's names for devices."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import upslope
from upslope.onnxruntime import _errors
from upslope.onnxruntime._refusals import refusal

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
GPU_DEVICE = "cuda"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]
# The options of each provider, in order of preference.
Chosen = dict[str, dict[str, str]]


@functools.cache
def has_gpu() -> bool:
    try:
        upslope.empty(0, device=GPU_DEVICE)
    except upslope.Error:
        return False
    return True


def get_all_providers() -> list[str]:
    """The providers that Upslope knows, whether or not this machine has their devices."""
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """Lists "CUDAExecutionProvider" if there is a `cuda` device, then "CPUExecutionProvider"."""
    return [CUDA, CPU] if has_gpu() else [CPU]


def get_device() -> str:
    """Returns "GPU" if Upslope finds a `cuda` device, and otherwise "CPU"."""
    return "GPU" if has_gpu() else "CPU"


def _pairs(providers: Providers, options: ProviderOptions | None) -> list[tuple[str, Any]]:
    if isinstance(providers, str):
        providers = [providers]
    if options and (isinstance(options, Mapping) or len(options) != len(providers)):
        raise _errors.InvalidValue("provider_options must be a list of one dict for each provider")
    pairs = []
    for entry, settings in zip(providers, options or [{}] * len(providers), strict=True):
        match (entry, settings) if isinstance(entry, str) else entry:
            case (str() as name, (Mapping() | None) as given):
                pairs.append((name, given or {}))
            case other:
                raise _errors.InvalidValue(
                    f"a provider is a name, with a dict of options or without, not {other!r}"
                )
    return pairs


def choose_providers(providers: Providers | None, options: ProviderOptions | None) -> Chosen:
    """Leaves out, with a warning, those that this machine lacks. The CPU is always among them."""
    chosen: Chosen = {}
    for name, settings in _pairs(providers, options) if providers else ():
        if name == CPU:
            chosen.setdefault(CPU, {})
        elif name == CUDA and has_gpu():
            if str(settings.get("user_compute_stream", 0)) != "0":
                raise _errors.NotImplemented(refusal("user_compute_stream", "leave it out"))
            texts = {str(key): str(value) for key, value in settings.items()}
            chosen.setdefault(CUDA, {"device_id": "0"} | texts)
        else:
            available = ", ".join(get_available_providers())
            warnings.warn(f"Upslope has no {name} here; it has: {available}", stacklevel=3)
    return chosen | {CPU: {}}


def device_of(chosen: Chosen) -> str:
    """The device of the first provider, which runs the whole model."""
    return f"{GPU_DEVICE}:{chosen[CUDA]['device_id']}" if next(iter(chosen)) == CUDA else "cpu"
