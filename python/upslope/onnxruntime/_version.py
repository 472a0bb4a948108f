"""The release of ONNX Runtime whose interface this package follows."""

# No suffix: applications split it at the dots and read each part as an integer.
VERSION = "1.32.0"
