"""Names the types of files, all at once and then one by one."""

import sys
from pathlib import Path

import numpy as np
from magika import Magika

magika = Magika()
paths = sorted(Path("samples").iterdir())
results = magika.identify_paths(paths)
results += [magika.identify_bytes(path.read_bytes()) for path in paths]
np.savez(
    sys.argv[1],
    labels=[str(result.output.label) for result in results],
    scores=[result.score for result in results],
)
