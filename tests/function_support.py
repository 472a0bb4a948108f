"""Functions made from two lambdas, and each way in which a Context keeps a tensor."""

from types import SimpleNamespace

import pytest

import upslope as up


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (up.Function,), methods).apply


def refused(words):
    return pytest.raises(up.Error, match=f"Mine.*{words}")


KEEPERS = {
    "save_for_backward": (
        lambda ctx, t: ctx.save_for_backward(t),
        lambda ctx: ctx.saved_tensors[0],
    ),
    "variable": (lambda ctx, t: ctx.save_variable("t", t), lambda ctx: ctx.saved_variables["t"]),
    "attribute": (lambda ctx, t: setattr(ctx, "t", t), lambda ctx: ctx.t),
    "nested": (lambda ctx, t: setattr(ctx, "t", {0: [(t,)]}), lambda ctx: ctx.t[0][0][0]),
    "object": (lambda ctx, t: setattr(ctx, "t", SimpleNamespace(t=t)), lambda ctx: ctx.t.t),
    "closure": (
        lambda ctx, t: ctx.save_variable("t", lambda: t),
        lambda ctx: ctx.saved_variables["t"](),
    ),
}
