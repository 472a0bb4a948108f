"""Memory follows the work. Each test measures it in a process of its own."""

import numpy as np
import onnx
import pytest

from support import make_model, node, run_python

TOOLS = """
import pickle, resource, sys
import numpy as np
import upslope as up

def megabytes(kind):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(kind)) >> 10

def leave_room(size):
    limit = (megabytes("VmSize") + size) << 20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""


def run_program(program, *arguments):
    return run_python(TOOLS + program, *arguments)


@pytest.mark.parametrize("order", [1, -1])
def test_concat_and_split_of_many_open_sizes(tmp_path, order):
    count = 1000
    parts = [f"x{i}" for i in range(count)][::order]
    nodes = [node("Shape", name, f"size_{name}") for name in parts]
    nodes += [
        node("Concat", " ".join(parts), "whole", axis=0),
        node("Concat", " ".join(f"size_{name}" for name in parts), "sizes", axis=0),
        node("Split", "whole sizes", " ".join(f"y{name[1:]}" for name in parts)),
    ]
    inputs = {f"x{i}": [f"n{i}"] for i in range(count)}
    onnx.save(make_model(nodes, inputs, [f"y{i}" for i in range(count)]), tmp_path / "m.onnx")
    program = f"""
up.set_num_threads(1)
leave_room(100)
up.compile(sys.argv[1], sys.argv[2])
parts = [np.arange(i, i + i % 4, dtype=np.float32) for i in range({count})]
outputs = up.Model(sys.argv[2]).run({{f"x{{i}}": part for i, part in enumerate(parts)}})
print(all(map(np.array_equal, outputs, parts)))
"""
    assert run_program(program, tmp_path / "m.onnx", tmp_path / "m.om") == "True\n"


@pytest.mark.parametrize(
    ("selection", "expected"), [(node("NonZero", "x"), [[5]]), (node("Compress", "x x"), [True])]
)
def test_a_selection_takes_nothing_for_what_it_leaves_out(compile_model, selection, expected):
    path = compile_model(make_model([selection], {"x": np.broadcast_to(False, 1 << 26)}))
    program = """
model, x = up.Model(sys.argv[1], threads=1), np.zeros(1 << 26, bool)
x[5] = True
leave_room(100)
print(model.run({"x": x})[0].tolist())
"""
    assert run_program(program, path) == f"{expected}\n"


@pytest.fixture(scope="module")
def spreader(compile_model):
    """For n numbers, its workspace holds n x n."""
    nodes = [node("Transpose", "x", "t"), node("MatMul", "x t", "p"), node("MatMul", "p x")]
    return compile_model(make_model(nodes, {"x": ["n", 1]}))


SERVING = """
model = up.Model(sys.argv[1], threads=1)

def run(n):
    assert (model.run({"x": np.ones((n, 1), np.float32)})[0] == n).all()

run(8)
"""


@pytest.mark.parametrize(("huge_runs", "small_runs"), [(1, 0), (3, 7)])
def test_huge_inputs_do_not_stay_resident(spreader, huge_runs, small_runs):
    program = f"""
before = megabytes("VmRSS")
for n in [{6000 if huge_runs == 1 else 8500}] * {huge_runs} + [8] * {small_runs}:
    run(n)
print(megabytes("VmHWM") - before, megabytes("VmRSS") - before)
"""
    peak, kept = map(int, run_program(SERVING + program, spreader).split())
    assert peak > 130
    assert kept < 20


def test_nor_do_those_of_a_loop(compile_model):
    nodes = [node("Transpose", "x", "t"), node("MatMul", "x t", "p"), node("MatMul", "p x", "q")]
    body = make_model(
        [*nodes, node("Identity", "on", "still")],
        {"i": np.array(0), "on": np.array(True)},
        ["still", "q"],
    )
    loop = [
        onnx.helper.make_node("Loop", ["count", ""], ["all"], body=body.graph),
        node("ReduceMax", "all first", keepdims=0),
    ]
    path = compile_model(make_model(loop, {"x": ["n", 1]}, weights={"count": 3, "first": [0]}))
    program = 'before = megabytes("VmRSS"); run(6000); print(megabytes("VmRSS") - before)'
    assert int(run_program(SERVING + program, path)) < 20


def test_steady_serving_keeps_its_workspace(spreader):
    program = """
for n in (8500, 8, 8500, 8):
    run(n)
leave_room(10)
run(8500)
print("done")
"""
    assert run_program(SERVING + program, spreader) == "done\n"


def test_a_huge_tensor_is_given_back_unless_its_size_recurs():
    program = """
before = megabytes("VmRSS")
for _ in range(2):
    up.ones(1 << 25)
    print(megabytes("VmRSS") - before)
"""
    once, twice = map(int, run_program(program).split())
    assert once < 20
    assert twice > 100


@pytest.mark.parametrize(
    "action",
    [
        "up.ones(1 << 30)",
        "up.ones(1 << 50)",
        "up.ones(1)[up.zeros(1, dtype=up.int64).expand(1 << 30)]",
        "up.ones(1).expand(1 << 30).sort()",
        "model.run({'x': np.ones((1 << 16, 1), np.float32)})",
        "model.run({'x': np.broadcast_to(np.ones(1, '>f4'), (1 << 30, 1))})",
        "up.ones(1, requires_grad=True).expand(1 << 30).exp().sum().backward()",
        "up.Model('/dev/zero')",
    ],
)
def test_exhausted_memory_is_an_error_and_a_memory_error(spreader, action):
    program = f"""
up.set_num_threads(1)
leave_room(200)
try:
    {action}
except up.Error as error:
    print(isinstance(pickle.loads(pickle.dumps(error)), MemoryError), "out of memory" in str(error))
run(8)
"""
    assert run_program(SERVING + program, spreader) == "True True\n"
