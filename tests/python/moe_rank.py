"""One rank of test_torch_moe_parallel.py. Its arguments are a folder, the rank, the number of ranks and the device."""

import datetime
import sys
from pathlib import Path

import torch
from moe_cases import results_of
from torch import distributed

from raddle.torch import parallel_moe_experts


def outcome(given, cotangent, keywords):
    try:
        return results_of(parallel_moe_experts, given, cotangent, **keywords)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    folder, rank, ranks, device = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend, timeout = "nccl" if device == "cuda" else "gloo", datetime.timedelta(seconds=120)
    distributed.init_process_group(backend, (folder / "store").as_uri(), timeout, ranks, rank)
    calls = torch.load(folder / f"calls{rank}", map_location=device)
    torch.save({name: outcome(*call) for name, call in calls.items()}, folder / f"outcomes{rank}")
    distributed.destroy_process_group()
