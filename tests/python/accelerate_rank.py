"""One of two gloo processes that train an accelerated model under FSDP2, and compare it with a stock one."""

import copy
import datetime
import sys

import torch
from accelerate_cases import assert_alike, batch, counts, eager_calls, gradients, language_model
from packed_model_cases import packed_twins
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from raddle.torch import accelerate, acceleration_report

# The ends of the names of the modules that are sharded by themselves, and the calls that a step then makes.
UNITS = {
    ("layers.0", "layers.1"): (2, 1, 0),
    ("0.mlp", "1.mlp.up_proj"): (1, 1, 0),
    ("lm_head",): (2, 0, 0),
}


def whole(tensors):
    return {name: x.full_tensor() if hasattr(x, "full_tensor") else x for name, x in tensors.items()}


def check_fsdp(mesh, units, is_accelerated_first):
    stock = language_model()
    model = copy.deepcopy(stock)
    if is_accelerated_first:
        accelerate(model)
    for name, module in reversed(list(model.named_modules())):
        if name.endswith(units) or module is model:
            fully_shard(module, mesh=mesh, reshard_after_forward=True)
    if not is_accelerated_first:
        accelerate(model)
    assert sum(entry.is_accelerated for entry in acceleration_report(model) if entry.kind == "mlp") == UNITS[units][0]
    optimisers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (model, stock)]
    for reads_logits in (False, True):
        given = batch()  # the same on both ranks, so the mean of their gradients is one process's
        with eager_calls() as calls:
            outputs = model(**given)
        assert counts(calls) == UNITS[units], (units, calls)
        expected = stock(**given)
        got, want = (each.logits.square().mean() if reads_logits else each.loss for each in (outputs, expected))
        assert_alike(whole(gradients(model, got)), gradients(stock, want))
        for optimiser in optimisers:
            optimiser.step()
        assert_alike(outputs.logits, expected.logits)


def check_tensor_parallelism(mesh):
    stock, given = language_model(), batch()
    model = accelerate(copy.deepcopy(stock))
    plan = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel(), "down_proj": RowwiseParallel()}
    parallelize_module(model.model.layers[0].mlp, mesh, plan)
    assert_alike(whole(gradients(model, model(**given).loss)), gradients(stock, stock(**given).loss))


def check_ddp():
    stock, given = language_model(), batch()
    for finds_unused in (False, True):
        model = accelerate(copy.deepcopy(stock))
        wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=finds_unused)
        outputs, expected = wrapped(**given, use_cache=False), stock(**given)
        assert_alike(gradients(model, outputs.loss), gradients(stock, expected.loss))
        assert_alike(outputs.logits, expected.logits)


def check_packed(mesh, rank):
    """DDP gives every rank the first one's packed weights, once. FSDP2 leaves them whole."""
    (dense, model), given = packed_twins(), batch()
    want, other = gradients(dense, dense(**given).loss), packed_twins()[1]
    wrapped = torch.nn.parallel.DistributedDataParallel(other if rank else copy.deepcopy(model))
    assert_alike(gradients(wrapped.module, wrapped(**given, use_cache=False).loss), want)
    assert not [name for name, _ in wrapped.named_buffers() if "rotary" not in name]
    state = model.state_dict()
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    assert_alike(whole(gradients(model, model(**given).loss)), want)
    torch.testing.assert_close(whole(model.state_dict()), state, rtol=0, atol=0)


def main(folder, rank):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    timeout = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))
    for units in UNITS:
        for is_accelerated_first in (True, False):
            check_fsdp(mesh, units, is_accelerated_first)
    check_tensor_parallelism(mesh)
    check_ddp()
    check_packed(mesh, rank)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
