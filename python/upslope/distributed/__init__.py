"""Data-parallel training on several processes, over MPI.

It needs `pip install 'upslope[mpi]'` and an MPI library. Start the job with
`mpirun -n N python train.py`; each process is a *rank*. All ranks must call the same collectives in
the same order. If one raises, exits early or makes another call, the job ends with an error.
"""

from upslope.distributed._collectives import ReduceOp as ReduceOp
from upslope.distributed._collectives import all_gather as all_gather
from upslope.distributed._collectives import all_reduce as all_reduce
from upslope.distributed._collectives import barrier as barrier
from upslope.distributed._collectives import broadcast as broadcast
from upslope.distributed._data_parallel import DistributedDataParallel as DistributedDataParallel
from upslope.distributed._world import destroy_process_group as destroy_process_group
from upslope.distributed._world import get_rank as get_rank
from upslope.distributed._world import get_world_size as get_world_size
from upslope.distributed._world import init_process_group as init_process_group
from upslope.distributed._world import is_initialized as is_initialized
