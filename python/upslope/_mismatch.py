"""What happens when an operator is called with arguments that none of its signatures takes."""

import inspect
from collections.abc import Callable
from typing import Any

from upslope._help import signatures_of
from upslope._missing import lacks

Adapter = Callable[[Any, list[Any], dict[str, Any]], Any]

# Each may make the call in another way, or else returns NotImplemented. upslope.torch adds one.
adapters: list[Adapter] = []


def _short(signature: inspect.Signature) -> str:
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def _explain(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> str:
    name, signatures = operator.__name__, list(signatures_of(operator))
    known = {parameter for signature in signatures for parameter in signature.parameters}
    for keyword in kwargs:
        if keyword not in known:
            return lacks(name, keyword, known).replace(
                f"{name}.{keyword}", f"the keyword '{keyword}' of {name}"
            )
    given = [type(each).__name__ for each in args]
    given += [f"{keyword}={type(each).__name__}" for keyword, each in kwargs.items()]
    forms = " or ".join(dict.fromkeys(map(_short, signatures)))
    return f"{name} cannot take ({', '.join(given)}); it takes {forms}. help() gives their types"


def recover(
    operator: Any, error: TypeError, arguments: list[Any], count: int, keywords: tuple[str, ...]
) -> Any:
    """The first `count` arguments were positional, and the rest had the `keywords`."""
    if "incompatible function arguments" not in str(error):  # the operator itself raised it
        raise error
    args, kwargs = arguments[:count], dict(zip(keywords, arguments[count:], strict=True))
    if len(kwargs) < len(keywords):
        raise TypeError(
            f"{operator.__name__}: axis and keepdims are other names for dim and keepdim; "
            "give only one"
        )
    for adapt in adapters:
        if (result := adapt(operator, list(args), dict(kwargs))) is not NotImplemented:
            return result
    raise TypeError(_explain(operator, args, kwargs))
