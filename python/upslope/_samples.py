"""Finds a model's inputs in the items of a DataLoader, for `export` to calibrate with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from upslope._core import Error


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _arrays_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Any library's arrays in nested dicts, lists and tuples, named as `export` names inputs."""
    entries: Iterable[tuple[Any, Any]] = ()
    if _is_array(value):
        yield path, value
    elif isinstance(value, Mapping):
        entries = value.items()
    elif isinstance(value, tuple | list):
        entries = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    for key, item in entries:
        yield from _arrays_in(item, f"{path}_{key}" if path else str(key))


def _readings(item: Any, parameters: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    """The ways in which an item may hold the arguments, the likeliest first."""
    if isinstance(item, Mapping):
        yield item
    elif isinstance(item, tuple | list) and item:
        yield dict(zip(parameters, (part for part in item if any(_arrays_in(part))), strict=False))
        yield from _readings(item[0], parameters)  # (inputs, label)
    yield dict.fromkeys(parameters[:1], item)


def _sample_in(item: Any, parameters: Sequence[str], names: dict[str, str]) -> Any:
    for reading in _readings(item, parameters):
        arrays = dict(_arrays_in(reading))
        found = {name: arrays.get(name, arrays.get(path)) for path, name in names.items()}
        if all(array is not None for array in found.values()):
            return found
    if isinstance(item, Mapping):
        return item  # read, or refused, as `compile` would
    raise Error(
        f"export: a calibration sample of type {type(item).__name__} does not hold the input(s) "
        f"{', '.join(names.values())}; give tensors, (input, label) tuples or dicts"
    )


def samples_in(
    calibration: Any, arguments: Mapping[str, Any], names: dict[str, str]
) -> Iterator[Any]:
    """A dict of arrays for each item. `names` maps paths in `arguments` to the inputs' names."""
    parameters = [name for name, value in arguments.items() if any(_arrays_in(value))]
    is_one_batch = _is_array(calibration) or isinstance(calibration, Mapping)
    for item in [calibration] if is_one_batch else calibration:
        yield _sample_in(item, parameters, names)
