"""Context managers that turn gradient recording and anomaly detection on and off."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from upslope import _core

F = TypeVar("F", bound=Callable[..., Any])


class _GradMode:
    """Sets this thread's mode for a `with` block, or for each call of a decorated function."""

    _enables: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        mode = super().__new__(cls)
        return mode if function is None else mode(function)  # @no_grad, with no parentheses

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(_core.is_grad_enabled())
        _core._set_grad_enabled(self._enables)

    def __exit__(self, *exception: object) -> None:
        _core._set_grad_enabled(self._previous.pop())

    def _another(self) -> "_GradMode":
        return type(self)()

    def __call__(self, function: F) -> F:
        mode = self._another

        def call(*args: Any, **kwargs: Any) -> Any:
            with mode():
                return function(*args, **kwargs)

        # A generator gets the mode only while it runs, and not while it is paused at a yield.
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps = function(*args, **kwargs)
            resume, sent = steps.send, None
            while True:
                try:
                    with mode():
                        value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = steps.send, (yield value)
                except BaseException as error:
                    resume, sent = steps.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


class no_grad(_GradMode):
    """Stops this thread from recording operators for backward, in a block or a decorated function.

    Results computed inside do not require gradients, and nothing is saved for them.

    ```python
    with up.no_grad():
        predictions = model(images)
    ```
    """

    _enables = False


class enable_grad(_GradMode):
    """Turns recording back on inside `no_grad` or a Function. It is used as `no_grad` is."""

    _enables = True


class inference_mode(_GradMode):
    """The same as `no_grad`, but `inference_mode(False)` is `enable_grad`.

    Its results are ordinary tensors, which later code may use in any way.
    """

    _enables = False
    _state = threading.local()

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode if callable(mode) else None)

    def __init__(self, mode: Any = True) -> None:
        super().__init__()
        self._enables = not mode

    def _another(self) -> "inference_mode":
        return inference_mode(not self._enables)

    def __enter__(self) -> None:
        super().__enter__()
        vars(self._state).setdefault("modes", []).append(not self._enables)

    def __exit__(self, *exception: object) -> None:
        self._state.modes.pop()
        super().__exit__()


class set_grad_enabled:
    """Turns this thread's recording on or off, as soon as it is called.

    As a context manager, it restores the earlier mode when the block ends. As a decorator, it
    applies only during each call.
    """

    def __init__(self, mode: bool) -> None:
        self._previous, self._mode = _core.is_grad_enabled(), bool(mode)
        _core._set_grad_enabled(self._mode)

    def __enter__(self) -> None:
        _core._set_grad_enabled(self._mode)

    def __exit__(self, *exception: object) -> None:
        _core._set_grad_enabled(self._previous)

    def __call__(self, function: F) -> F:
        self.__exit__()
        return (enable_grad() if self._mode else no_grad())(function)


class detect_anomaly:
    """A context manager that makes backward raise at the first NaN, and show the line behind it.

    Put the forward pass inside it too, since that is where the lines are noted. It applies to all
    threads, and slows each recorded call.
    """

    def __enter__(self) -> None:
        self._previous = _core.is_anomaly_enabled()
        _core._set_anomaly_enabled(True)

    def __exit__(self, *exception: object) -> None:
        _core._set_anomaly_enabled(self._previous)


class set_detect_anomaly(detect_anomaly):
    """Turns `detect_anomaly` on or off at once; as a context manager, until the block ends."""

    def __init__(self, mode: bool) -> None:
        self._previous = _core.is_anomaly_enabled()
        _core._set_anomaly_enabled(bool(mode))

    def __enter__(self) -> None:
        pass
