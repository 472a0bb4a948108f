"""Runs a Python program whose `import onnxruntime` gets Upslope."""

from upslope.onnxruntime import install
from upslope.onnxruntime._program import run_program

if __name__ == "__main__":
    install()
    run_program()
