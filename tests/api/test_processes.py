"""Fork and exit while other threads are inside Upslope."""

import onnx
import pytest

from support import make_model, node, run_python

# Each job checks its own result, but not with NumPy's matmul: OpenBLAS can hang in a forked child.
JOBS = """
import os, signal, sys, threading, time
import numpy as np
import upslope as up

folder = sys.argv[1]
model = up.Model(f"{folder}/m.om")
weight = up.ones(200, 200, requires_grad=True)

def run(n):
    x = np.arange(4 * (n % 90 + 1), dtype=np.float32).reshape(-1, 4)
    assert np.array_equal(model.run({"x": x})[0], (x[:, None] * x).sum(-1))

def compile(n):
    up.compile(f"{folder}/m.onnx", f"{folder}/{os.getpid()}-{threading.get_ident()}.om")

def eager(n):
    x = up.rand(300, 300)
    assert up.allclose(up.softmax(x, -1).sum(), up.tensor(300.0))

def backward(n):
    (weight @ weight).tanh().sum().backward()
    assert weight.grad.shape == (200, 200)

class Slow(up.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        time.sleep(0.001)
        return grad * 2

def function(n):
    x = up.ones(3, requires_grad=True)
    Slow.apply(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]

def recomputed(x):
    y = x * x
    time.sleep(0.001)
    return y * x

shared = up.ones(3, requires_grad=True)

def checkpoint(n):
    y = up.checkpoint(recomputed, shared).sum()
    assert up.autograd.grad(y, shared)[0].tolist() == [3, 3, 3]

class Finalized:
    def __del__(self):
        time.sleep(0.001)

def destructor(n):
    x = up.ones(3, requires_grad=True) * 2
    x.register_hook(lambda grad, kept=Finalized(): grad)

def serve(job):
    for n in range(sys.maxsize):
        job(n)
        started.release()

started = threading.Semaphore(0)

def start(*jobs):
    for job in jobs:
        threading.Thread(target=serve, args=(job,), daemon=True).start()
    for _ in range(3 * len(jobs)):
        assert started.acquire(timeout=60)

def holds_in_a_child(job):
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        try:
            job(7)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
"""
NAMES = ["run", "compile", "eager", "backward", "function", "checkpoint", "destructor"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, compile_model):
    folder = tmp_path_factory.mktemp("processes")
    model = make_model([node("Transpose", "x", "t"), node("MatMul", "x t")], {"x": ["rows", 4]})
    onnx.save(model, folder / "m.onnx")
    compile_model(model).rename(folder / "m.om")
    return folder


@pytest.mark.parametrize("job", NAMES)
def test_a_child_can_do_what_other_threads_were_doing(folder, job):
    forks = 100 if job == "run" else 15
    program = f"start({job}, {job})\nprint(sum(holds_in_a_child({job}) for _ in range({forks})))"
    assert int(run_python(JOBS + program, folder)) == forks


@pytest.mark.parametrize("job", NAMES)
def test_exit_with_daemon_threads_at_work(folder, job):
    program = f"start({job}, {job}, {job})\nprint('done')"
    assert run_python(JOBS + program, folder) == "done\n"


def test_a_child_finishes_a_recomputation_that_another_thread_had_begun(folder):
    program = """
parent, is_recomputing, calls = os.getpid(), threading.Event(), []

def cube(x):
    y = x * x
    calls.append(1)
    if len(calls) > 1 and os.getpid() == parent:
        is_recomputing.set()
        time.sleep(1000)
    return y * x

y = up.checkpoint(cube, shared).sum()

def differentiate(n):
    assert up.autograd.grad(y, shared, retain_graph=True)[0].tolist() == [3, 3, 3]

threading.Thread(target=differentiate, args=(0,), daemon=True).start()
is_recomputing.wait()
print(holds_in_a_child(differentiate))
"""
    assert run_python(JOBS + program, folder) == "True\n"


def test_ascendcl_beside_fork_and_exit(doubler):
    program = """
        import os, signal, sys, threading
        import acl

        def work(rounds):
            acl.rt.set_device(0)
            stream, _ = acl.rt.create_stream()
            for _ in range(rounds):
                model, loaded = acl.mdl.load_from_file(sys.argv[1])
                host, _ = acl.rt.malloc_host(1 << 20)
                device, _ = acl.rt.malloc(1 << 20, 0)
                copied = acl.rt.memcpy_async(device, 1 << 20, host, 1 << 20, 1, stream)
                codes = [loaded, copied, acl.rt.synchronize_stream(stream), acl.mdl.unload(model)]
                assert codes + [acl.rt.free(device), acl.rt.free_host(host)] == [0] * 6
                started.set()

        started = threading.Event()
        acl.init()
        for _ in range(2):
            threading.Thread(target=work, args=(sys.maxsize,), daemon=True).start()
        started.wait()
        for _ in range(20):
            child = os.fork()
            if child == 0:
                signal.alarm(30)
                started = threading.Event()
                acl.init()
                work(1)
                os._exit(0)
            print(os.waitpid(child, 0)[1], end="")
    """
    assert run_python(program, doubler) == "0" * 20
