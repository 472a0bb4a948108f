"""Training on many processes, started by `mpirun -n N python train.py`. It needs upslope[mpi]."""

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
