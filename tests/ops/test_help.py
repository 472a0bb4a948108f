"""An operator's `///` comment reaches help(), inspect and the type stubs."""

import ast
import inspect
import pickle
import pydoc
from pathlib import Path

import pytest

import upslope as up
from upslope.nn import functional as F

PACKAGE = Path(up.__path__[0])


def shown(target):
    """On one line, also where a newer Python gives each parameter its own."""
    text = " ".join(pydoc.render_doc(target, renderer=pydoc.plaintext).split())
    return text.replace("( ", "(").replace(" )", ")")


def test_help_shows_the_signature_and_the_comment_of_the_header():
    header = (PACKAGE / "include/upslope/ops/reductions.h").read_text()
    assert " ".join(up.logsumexp.__doc__.split()) in " ".join(header.replace("///", "").split())
    assert (
        "logsumexp(input: Tensor | float, dim: int | Sequence[int] | None = None, "
        "keepdim: bool = False) -> Tensor `log(sum(exp(x)))` along"
    ) in shown(up.logsumexp)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (up.Tensor.sum, ["The sum along", "If `dtype` is given"]),
        (up.ones(1).sum, ["sum(dim: ", "The sum along"]),
        (up.Tensor.exp_, ["`exp` in place", "The exponential"]),
        (up.conv3d, ["A convolution layer", "'valid'"]),
        (up.std, ["std(input: Tensor | float, unbiased: bool)", "The standard deviation"]),
        (F.mish, ["mish(input: Tensor | float, inplace", "The Mish activation"]),
        (F.relu, ["The rectified linear unit", "With `inplace`"]),
    ],
)
def test_help_joins_the_comment_and_what_python_adds(target, words):
    assert [phrase for phrase in words if phrase not in shown(target)] == []


@pytest.mark.parametrize(("stub", "module"), [("_operators", up), ("_functional", F)])
def test_each_function_of_a_stub_has_its_description(stub, module):
    tree = ast.parse((PACKAGE / f"{stub}.pyi").read_text())
    # Of several overloads, the last one has it.
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    assert "conv2d" in functions
    for name, node in functions.items():
        if not name.startswith("_"):
            assert getattr(module, name).__doc__.endswith(ast.get_docstring(node) or "none"), name


def test_an_operator_passes_for_a_function():
    parameters = inspect.signature(F.smooth_l1_loss).parameters
    assert [*parameters] == ["input", "target", "reduction", "beta"]
    assert (parameters["beta"].kind, parameters["beta"].default) == (
        inspect.Parameter.KEYWORD_ONLY,
        1,
    )
    assert (up.add.__qualname__, F.mish.__module__) == ("add", "upslope.nn.functional")
    assert pickle.loads(pickle.dumps(F.mish)) is F.mish


def test_a_function_of_nn_functional_alone_leaves_its_name_free():
    with up.ops.register_operation("mish", abs):
        assert up.mish(-2) == 2
