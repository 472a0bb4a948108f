"""The names that libraries import from inside `torch.nn.modules`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from upslope.nn import Linear
from upslope.nn._recurrent import RNNBase, RNNCellBase
from upslope.nn._state import _EXTRA_STATE as _EXTRA_STATE_KEY_SUFFIX
from upslope.nn._state import IncompatibleKeys as _IncompatibleKeys
from upslope.nn._transformer import _as_function as _get_activation_fn
from upslope.nn._transformer import _get_clones

__all__ = [
    "_EXTRA_STATE_KEY_SUFFIX",
    "NonDynamicallyQuantizableLinear",
    "RNNBase",
    "RNNCellBase",
    "_IncompatibleKeys",
    "_addindent",
    "_get_activation_fn",
    "_get_clones",
    "_ntuple",
    "_pair",
    "_quadruple",
    "_reverse_repeat_tuple",
    "_single",
    "_triple",
    "consume_prefix_in_state_dict_if_present",
]
NonDynamicallyQuantizableLinear = Linear


def _tuple_of(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return functools.partial(_tuple_of, n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    return tuple(item for item in reversed(t) for _ in range(n))


def _addindent(text: str, spaces: int) -> str:
    return text.replace("\n", "\n" + " " * spaces)


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Takes the prefix, such as "module.", off the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    versions = getattr(state_dict, "_metadata", {})
    for path in [path for path in versions if f"{path}.".startswith(prefix)]:
        versions[path[len(prefix) :]] = versions.pop(path)
