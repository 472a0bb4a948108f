"""Upslope shares a GPU, its contexts and its memory with other libraries."""

import pytest

OTHER_LIBRARY = """
from ctypes import byref, c_size_t, c_void_p

def current():
    driver.cuCtxGetCurrent(byref(context := c_void_p()))
    return context.value

def enter(number):
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), number)
    driver.cuCtxPushCurrent_v2(context)
    return context.value

def new_stream():
    driver.cuStreamCreate(byref(stream := c_void_p()), 1)
    return stream.value

def fill(capsule, value, stream):
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = ctypes.POINTER(c_void_p), [ctypes.py_object, ctypes.c_char_p]
    address = c_void_p(get(capsule, b"dltensor")[0])
    driver.cuMemsetD8Async(address, value, c_size_t(2), c_void_p(stream))
"""


def test_the_current_context_stays(stand_in):
    program = """
def work():
    x = up.ones(300, 300, device="cuda:0", requires_grad=True)
    (x @ x).logsumexp(1).sum().backward()
    up.jit(lambda x: x.sin() * 2)(x.grad).to("cuda:1").exp().cpu()
    del x
    up.empty_cache()

work()
print(current())
theirs = enter(1)
work()
print(current() == theirs, count("cuCtxPushCurrent_v2") - count("cuCtxPopCurrent_v2"))
"""
    assert stand_in.run(OTHER_LIBRARY + program, gpus="90,70") == "None\nTrue 1"


def test_emptying_the_cache(stand_in):
    program = """
        up.empty_cache()
        print(count("cuInit"))
        kept = up.empty(1 << 20, dtype=up.uint8, device="cuda")
        up.empty(2 << 20, dtype=up.uint8, device="cuda")
        print(count("bytes") >> 20)
        import upslope.torch
        upslope.torch.cuda.empty_cache()
        print(count("bytes") >> 20)
        """
    assert stand_in.run(program).split() == ["0", "3", "1"]


def test_no_memory_is_kept_for_cublas(stand_in):
    program = """
        x = up.empty(256, 256, device="cuda")
        functions = [up.jit(lambda x, n=n: x @ x + n) for n in range(3)]
        for function in functions:
            function(x)
        up.empty_cache()
        print(count("cuBLAS") > 3, count("bytes") >> 20)
        """
    assert stand_in.run(program) == "True 0"


def test_the_source_of_a_write_may_be_reused_at_once(stand_in):
    program = """
        for size in (1, 2, 3, 4, 7, 8, 9, 64):
            source = np.arange(1, size + 1, dtype=np.uint8)
            x = up.from_numpy(source).to("cuda")
            source[:] = 0
            assert x.tolist() == list(range(1, size + 1)), size
        print(calls(lambda: x + 2, "waits"))
        """
    assert stand_in.run(program) == "[0]"


def test_dlpack_orders_a_consumer_before_and_after_us(stand_in):
    program = """
enter(0)
for stream in (None, 1, new_stream()):
    x = up.tensor([1, 2, 3], dtype=up.uint8, device="cuda")
    x + 1
    capsule = x.__dlpack__(stream=stream)
    fill(capsule, 7, stream)
    print(calls(lambda: globals().pop("capsule"), "waits"), x.tolist())
"""
    assert stand_in.run(OTHER_LIBRARY + program).splitlines() == [
        f"[{waits}] [7, 7, 3]" for waits in (0, 0, 1)
    ]


def test_the_stand_in_sees_a_race(stand_in):
    program = """
enter(0)
x = up.ones(3, device="cuda")
x + 1
fill(x.__dlpack__(stream=-1), 7, new_stream())
"""
    complaint = "stand-in: cuMemsetD8Async: another stream may still be using the memory\n"
    assert stand_in.run(OTHER_LIBRARY + program, stderr=complaint) == ""


@pytest.mark.parametrize("refuses", [False, True])
def test_dlpack_borrows_from_a_producer(refuses, stand_in):
    program = """
class Theirs:
    def __init__(self):
        self.stream = new_stream()
        self.memory = up.tensor([1, 2, 3], dtype=up.uint8, device="cuda:1")
        self.memory.cpu()

    def write(self, value):
        fill(self.memory.__dlpack__(stream=-1), value, self.stream)

    def __dlpack__(self, stream=None, **options):
        if stream is not None and sys.argv[1] == "True":
            raise BufferError("as PyTorch does for a device that is not its current one")
        driver.cuEventCreate(byref(event := c_void_p()), 2)
        driver.cuEventRecord(event, c_void_p(self.stream))
        driver.cuStreamWaitEvent(c_void_p(stream), event, 0)
        return self.memory.__dlpack__(stream=-1, **options)

enter(1)
theirs = Theirs()
theirs.write(9)
ours = up.from_dlpack(theirs)
print(ours.device, ours.tolist())
ours + 1
del ours
theirs.write(5)
"""
    assert stand_in.run(OTHER_LIBRARY + program, refuses, gpus="90,90") == "cuda:1 [9, 9, 3]"
