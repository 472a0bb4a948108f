"""Runs a Python program whose `import onnxruntime` gets Upslope."""

from upslope._drop_in.program import run_program
from upslope.onnxruntime import install

if __name__ == "__main__":
    install()
    run_program("onnxruntime")
