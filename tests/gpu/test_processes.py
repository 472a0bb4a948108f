import onnx
import pytest

import upslope as up
from support import make_model, node, run_python

START = """
import os, signal, sys, threading
import numpy as np
import upslope as up

device, feed = sys.argv[1], {"x": np.ones((2, 3), np.float32)}
model, x = up.Model(sys.argv[2], device), up.ones(4, device=device)

def work():
    assert model.run(feed)[0].sum() == (x * 3).sum().item() == 12

work()
"""


@pytest.fixture
def source(tmp_path):
    onnx.save(make_model([node("Add", "x x")], {"x": [2, 3]}), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_a_forked_child_gets_an_error_that_names_the_fix(device, source):
    program = """
child = os.fork()
if child == 0:
    signal.alarm(30)
    for action in [work, x.cpu, x.exp, lambda: x.add_(1), lambda: up.ones(1, device=device),
                   lambda: up.Model(sys.argv[2], device).run(feed)]:
        try:
            action()
        except up.Error as error:
            print("'spawn'" in str(error))
    del model, x
    print(up.Model(sys.argv[2]).run(feed)[0].sum() == 12)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
work()
"""
    assert run_python(START + program, device, source) == "True\n" * 7


def test_exit_with_daemon_threads_on_the_device(device, source):
    program = """
started = threading.Semaphore(0)

def serve():
    while True:
        work()
        started.release()

for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
print(all(started.acquire(timeout=60) for _ in range(10)))
"""
    assert run_python(START + program, device, source) == "True\n"


def test_exhausted_memory_is_a_memory_error(device):
    with pytest.raises(MemoryError, match="out of memory") as raised:
        up.empty(250 << 30, dtype=up.uint8, device=device)
    assert isinstance(raised.value, up.Error)
