"""What to say of a name that Upslope does not have."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NoReturn


def lacks(owner: str, name: str, known: Iterable[str]) -> str:
    """A sentence that says so, and suggests the nearest of the `known` names."""
    import difflib  # only errors need it

    nearest = difflib.get_close_matches(name, [each for each in known if each[:1] != "_"], 1)
    return f"Upslope lacks {owner}.{name}" + (f"; the nearest is {nearest[0]}" if nearest else "")


class MissingAttribute(AttributeError):
    """Looks for the nearest name only when it is shown, since `hasattr` raises it too."""

    def __init__(self, owner: str, name: str, known: Callable[[], Iterable[str]]) -> None:
        super().__init__(name)
        self._parts = owner, name, known

    def __str__(self) -> str:
        owner, name, known = self._parts
        return lacks(owner, name, known())

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return AttributeError, (str(self),)


def explain_missing_names(module: ModuleType) -> None:
    """Makes the module raise `MissingAttribute` for a name that it lacks."""

    def refuse(name: str) -> NoReturn:
        raise MissingAttribute(module.__name__, name, lambda: dir(module))

    vars(module)["__getattr__"] = refuse
