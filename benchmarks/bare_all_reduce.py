"""Unchecked all-reduces between two ranks: the rate to match. Prints bytes/s.

Usage: bare_all_reduce.py RANK HOST SIZE_BYTES SECONDS
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

rank, host, size_bytes, seconds = int(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:])
torch.set_num_threads(1)
dist.init_process_group("gloo", f"tcp://{host}:7001", rank=rank, world_size=2)
data, steps_s, count = torch.ones(size_bytes // 4, dtype=torch.int32), [], 3
for _ in range(2):
    for _ in range(count):
        began = time.monotonic()
        dist.all_reduce(data)
        steps_s.append(time.monotonic() - began)
    dist.all_reduce(wanted := torch.tensor([int(seconds / steps_s[-1])]), dist.ReduceOp.MIN)
    count = int(wanted)
print(size_bytes / statistics.median(steps_s[3:]))
