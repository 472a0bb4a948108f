"""Runs a Python program whose `import torch` gets Upslope."""

import os

from upslope._drop_in.program import run_program
from upslope.torch import install

# Scripts read torchrun's variables. Open MPI and MPICH give the same numbers under these names.
_FROM_MPI = {
    "RANK": ("OMPI_COMM_WORLD_RANK", "PMI_RANK"),
    "WORLD_SIZE": ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    "LOCAL_RANK": ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
    "LOCAL_WORLD_SIZE": ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
}

if __name__ == "__main__":
    for variable, sources in _FROM_MPI.items():
        for value in filter(None, map(os.environ.get, sources)):
            os.environ.setdefault(variable, value)
    install()
    run_program("torch")
