"""Reads a scanned page: a detector, a classifier of orientation, and a recogniser."""

import sys

import numpy as np
from rapidocr import RapidOCR

page = RapidOCR()("samples/page.png")
np.savez(sys.argv[1], lines=page.txts, scores=page.scores, boxes=page.boxes)
