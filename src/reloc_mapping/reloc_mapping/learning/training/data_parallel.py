"""Data parallelism on a CPU. Threads that each take a shard of the batch scale better than threads within a layer."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache

import torch
from torch import Tensor

from reloc_mapping.learning.networks.base import Batch, Network


@cache
def get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Its threads divide torch's intra-op threads among them."""
    intra_op_thread_count = max(1, torch.get_num_threads() // thread_count)

    def limit_threads() -> None:
        torch.get_num_threads()  # torch initializes a thread on first use, which would undo the limit.
        torch.set_num_threads(intra_op_thread_count)

    return ThreadPoolExecutor(thread_count, initializer=limit_threads)


def replicate_network(network: Network) -> Network:
    """A copy that shares the parameters. It has its own batch norm statistics, which threads must not share."""
    return deepcopy(network, {id(weight): weight for weight in network.parameters()})


def compute_gradients(replicas: list[Network], batch: Batch, device: torch.device) -> Tensor:
    """Set each parameter's gradient to its mean over the shards, one for each of `replicas`. Return the mean loss."""
    weights, shard_count = [*replicas[0].parameters()], len(replicas)

    def process_shard(index: int) -> tuple[Tensor, ...]:
        shard = Batch(*(tensor[index::shard_count].to(device) for tensor in batch))
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
            loss = replicas[index].train().compute_loss(shard) / shard_count
        return loss.detach(), *torch.autograd.grad(loss, weights, materialize_grads=True)

    losses, *gradients = zip(*get_thread_pool(shard_count).map(process_shard, range(shard_count)))
    for weight, (first, *others) in zip(weights, gradients):
        weight.grad = torch.empty_like(weight).copy_(first)  # The optimizers need the weight's memory layout.
        for gradient in others:
            weight.grad += gradient
    return torch.stack(losses).sum()


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)
