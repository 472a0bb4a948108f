"""What the packages share that stand in for another: `upslope.onnxruntime` and `upslope.torch`."""
