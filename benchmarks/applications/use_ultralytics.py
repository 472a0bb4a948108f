"""Detects objects in photographs."""

import sys

import numpy as np
from ultralytics import YOLO

detector = YOLO("yolo/yolo11n.onnx", task="detect")
# The weights are untrained and the scores low, so the best ten count whatever their scores.
found = [
    detector(f"samples/{name}", conf=0.01, max_det=10)[0].boxes.numpy()
    for name in ("coffee.jpg", "astronaut.png", "chelsea.png")
]
np.savez(
    sys.argv[1],
    classes=[boxes.cls.astype(int) for boxes in found],
    scores=[boxes.conf for boxes in found],
    boxes=[boxes.xyxy for boxes in found],
)
