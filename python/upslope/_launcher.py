"""The entry points of the installed commands. Each executes a program in the package's bin/."""

import os
import signal
import sys
from pathlib import Path


def main(program: str = "upslope") -> None:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("UPSLOPE_PYTHON", sys.executable)
    os.execv(Path(__file__).parent / "bin" / program, [program, *sys.argv[1:]])


def atc() -> None:
    main("atc")


def npu_smi() -> None:
    main("npu-smi")
