"""Refuses by name the parts of ONNX Runtime that Upslope lacks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NoReturn

from upslope._drop_in.placeholder import make_placeholder
from upslope.onnxruntime import _errors


def refusal(name: str, advice: str) -> str:
    return f"Upslope runs in place of ONNX Runtime here, and has no {name}; {advice}"


def placeholder(name: str, advice: str) -> type:
    """Stands for a class or function: it can be imported and subclassed, but not called."""

    def refuse(member: str) -> Exception:
        kind = _errors.MissingAttribute if member else _errors.NotImplemented
        return kind(refusal(name + member, advice))

    return make_placeholder(name, refuse)


class RefusesByName:
    """A base for classes that lack some of ONNX Runtime's methods."""

    _refused: ClassVar[Mapping[str, str]] = {}  # what to do instead, by the method's name

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            owner = type(self).__name__
            if name in self._refused:
                raise _errors.MissingAttribute(refusal(f"{owner}.{name}", self._refused[name]))
            raise AttributeError(f"{owner!r} object has no attribute {name!r}")


NAME_PROVIDERS = "pass `providers` to InferenceSession"
FEED_ADAPTERS = "feed the adapter's weights as inputs"
# Programs name these in imports and annotations, so they exist, and a call is refused.
_CLASSES = {
    name: placeholder(f"onnxruntime.{name}", advice)
    for name, advice in {
        "AdapterFormat": FEED_ADAPTERS,
        "LoraAdapter": FEED_ADAPTERS,
        "ModelCompiler": "call upslope.compile",
        "OrtDevice": 'name the device as "cpu"',
        "OrtEpDevice": NAME_PROVIDERS,
        "OrtHardwareDevice": NAME_PROVIDERS,
        "SparseTensor": "use dense tensors",
    }.items()
}
# Programs probe for these with hasattr, so they do not exist.
_OTHERS = {
    "OrtExecutionProviderDevicePolicy": NAME_PROVIDERS,
    "OrtHardwareDeviceType": NAME_PROVIDERS,
    "copy_tensors": "call OrtValue.update_inplace",
    "get_ep_devices": "call get_available_providers",
    "register_execution_provider_library": "use the providers in get_available_providers()",
    "unregister_execution_provider_library": "leave the call out",
}


def missing_from_package(name: str) -> type:
    if name in _CLASSES:
        return _CLASSES[name]
    if name in _OTHERS:
        raise _errors.MissingAttribute(refusal(f"onnxruntime.{name}", _OTHERS[name]))
    raise AttributeError(f"module 'upslope.onnxruntime' has no attribute {name!r}")
