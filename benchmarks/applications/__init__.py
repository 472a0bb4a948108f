"""Programs that use ONNX Runtime through other people's packages, and know nothing of Upslope.

Each runs as `python PROGRAM RESULTS.npz [ARGUMENT...]`, in the folder that prepare.py fills.
"""
