"""Opens the layers and optimisers that Upslope 0.1 pickled.

A pickle names the file in which a class was, and holds the attributes that it had then.
"""

import sys
from collections.abc import Callable
from typing import Any


def _later_settings(kind: str, layer: Any) -> dict[str, Any]:
    """The settings that a class has gained, with the values that keep a layer's behaviour."""
    match kind:
        case "_Conv":
            return {"transposed": False, "output_padding": (0,) * layer._axes}
        case "_ConvTranspose":
            return {"transposed": True, "padding_mode": "zeros"}
        case "_MaxPool" | "_AdaptiveMaxPool":
            return {"return_indices": False}
        case "_AvgPool":
            return {"divisor_override": None}
        case "Upsample":
            return {"recompute_scale_factor": None}
        case "Embedding":
            return {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "sparse": False}
        case "MultiheadAttention":
            return {"bias_k": None, "bias_v": None, "add_zero_attn": False}
        case "LayerNorm" | "RMSNorm":
            return {"elementwise_affine": layer._parameters.get("weight") is not None}
        case "GroupNorm":
            return {"affine": layer._parameters.get("weight") is not None}
        case "PReLU":
            return {"num_parameters": len(layer._parameters.get("weight", ())), "init": 0.25}
        case "Softplus":
            return {"threshold": 20.0}
    return {}


def add_later_settings(layer: Any) -> None:
    for kind in type(layer).__mro__:
        if kind.__module__.startswith("upslope.nn."):
            for name, value in _later_settings(kind.__name__, layer).items():
                if not hasattr(layer, name):
                    setattr(layer, name, value)


def forward_to(package: str) -> Callable[[str], Any]:
    """The `__getattr__` of a file whose classes have moved to others of that package."""

    def find(name: str) -> Any:
        if name[:1].isupper():
            return getattr(sys.modules[package], name)
        raise AttributeError(name)

    return find
