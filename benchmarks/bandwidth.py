"""How fast this machine reads its memory: python bandwidth.py THREADS"""

import ctypes
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

BYTES = 2**30
LINE_WORDS = 8
# One stream does not saturate a core's prefetchers. On Zen 3 it reads about 20 GB/s, as NumPy's
# max does, and eight streams read 25 to 28.
STREAM_COUNTS = 1, 2, 4, 8, 16


def read_bandwidth(threads: int) -> float:
    """Bytes a second, in the fastest pass over an array far larger than the caches."""
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(__file__).with_name("read_memory.c"), f"{scratch}/read_memory.so"
        flags = ["-O2", "-march=native", "-shared", "-fPIC"]
        subprocess.check_call(["cc", *flags, source, "-o", library])
        read_memory = ctypes.CDLL(library).read_memory
    read_memory.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t
    words = np.ones(BYTES // 8, np.uint64)
    aligned = words[-words.ctypes.data % 64 // 8 :]
    share = len(aligned) // LINE_WORDS // threads * LINE_WORDS
    parts = aligned[: threads * share].reshape(threads, share)

    def time_pass(pool: ThreadPoolExecutor, streams: int) -> float:
        # An odd number of lines keeps the streams in different cache sets.
        lines = (share // LINE_WORDS // streams - 64) | 1
        length = lines * LINE_WORDS
        start = time.perf_counter()
        list(pool.map(lambda part: read_memory(part.ctypes.data, streams, length), parts))
        return threads * streams * length * words.itemsize / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return max(time_pass(pool, streams) for _ in range(5) for streams in STREAM_COUNTS)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"{read_bandwidth(int(sys.argv[1])) / 1e9:.1f} GB/s")
