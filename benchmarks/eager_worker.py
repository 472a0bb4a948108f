"""Times one library on eager cases: eager_worker.py upslope|torch SUITE THREADS [RESULTS.npz]

With a file, it writes each case's result there instead of timing it.
"""

import importlib
import json
import statistics
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness import peak_mebibytes

Cases = Iterator[tuple[str, Callable[[], Any]]]
CHAIN_LENGTH = 100


def autograd_cases(library: Any) -> Cases:
    x = library.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
    w = library.tensor([1.01, 0.99, 1.02, 0.98], requires_grad=True)

    class Multiply(library.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, a: Any, b: Any) -> Any:
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            a, b = ctx.saved_tensors
            return gradient * b, gradient * a

    class Add(library.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, a: Any, b: Any) -> Any:
            return a + b

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return gradient, gradient

    def built_in_chain() -> Any:
        y, x.grad, w.grad = x, None, None
        for _ in range(CHAIN_LENGTH // 2):
            y = y * w + x
        y.sum().backward()
        return w.grad

    def function_chain() -> Any:
        y, x.grad, w.grad = x, None, None
        for _ in range(CHAIN_LENGTH // 2):
            y = Add.apply(Multiply.apply(y, w), x)
        y.sum().backward()
        return w.grad

    yield "One recorded add", lambda: x + w
    yield f"{CHAIN_LENGTH}-node chain, forward and backward", built_in_chain
    yield "The same chain of Python Functions", function_chain


def normal(library: Any, shape: list[int], dtype: str = "float32") -> Any:
    values = np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)
    return library.tensor(values)


def logsumexp_cases(library: Any) -> Cases:
    def forward(x: Any, axes: Any) -> Callable[[], Any]:
        return lambda: library.logsumexp(x, axes)

    def both_ways(x: Any, axis: int) -> Callable[[], Any]:
        def run() -> Any:
            x.grad = None
            library.logsumexp(x, axis).sum().backward()
            return x.grad

        return run

    for shape in ([64, 64], [1024, 512]):
        for dtype in ("float32", "float16"):
            x = normal(library, shape, dtype)
            yield f"{shape} {dtype}, last axis", forward(x, -1)
            yield f"{shape} {dtype}, all axes", forward(x, (0, 1))
    for shape, axis in [([1024, 512], 0), ([64, 50257], 1), ([1000000, 4], 1), ([4096, 8192], 1)]:
        x = normal(library, shape)
        yield f"{shape} float32, axis {axis}", forward(x, axis)
        yield (
            f"{shape} float32, axis {axis}, and backward",
            both_ways(x.detach().requires_grad_(), axis),
        )
    yield "sum", lambda: x.sum(1)


def microseconds(run: Callable[[], Any]) -> float:
    """The median of batches of about 10 ms. The collector stays on, as it does for users."""
    timer = timeit.Timer(run, setup="import gc; gc.enable()")
    timer.timeit(2)
    calls = max(1, int(0.01 / min(timer.repeat(3, 1))))
    return 1e6 * statistics.median(timer.repeat(11, calls)) / calls


def extra_mebibytes(run: Callable[[], Any]) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_mebibytes()
    run()
    return peak_mebibytes() - before


def main(name: str, suite: str, threads: str, results: str = "") -> None:
    library = importlib.import_module(name)
    library.set_num_threads(int(threads))
    cases = {"autograd": autograd_cases, "logsumexp": logsumexp_cases}[suite](library)
    figures = {}
    if results:
        values: dict[str, Any] = {case: run().detach().numpy() for case, run in cases}
        np.savez(results, **values)
    for case, run in cases:
        if case == "[4096, 8192] float32, axis 1":
            figures["memory"] = extra_mebibytes(run)
        figures[case] = microseconds(run)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
