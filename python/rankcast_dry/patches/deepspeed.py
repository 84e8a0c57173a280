"""DeepSpeed."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rankcast_dry import job
from rankcast_dry.patches import call_before, nothing
from rankcast_dry.protocol import Failure
from rankcast_dry.recording.journal import journal
from rankcast_dry.recording.kernels import operand_of

_OPTIMIZERS = ("cpu_adam", "cpu_lion", "cpu_adagrad", "fused_adam", "fused_lion")
_ADAM_BLOCK = 1024


def _update(name: str, *args: Any, **_: Any) -> None:
    """The extensions take lists of gradients, weights and moments, or one of each, and update them in place."""
    if not journal.tracing:
        return
    with torch._C.DisableTorchFunction():
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()]
        fused = name.startswith("multi_tensor")
        gradients = range(len(args[2][0])) if fused else [1]
        operands = [operand_of(tensor, "read" if at in gradients else "update") for at, tensor in enumerate(tensors)]
    stream = torch.cuda.current_stream().cuda_stream if fused else None
    journal.operation({"kernel": "optimizer_update", "name": name, "operands": operands}, stream)


class _Extension:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("multi_tensor") or "_update" in name:
            return functools.partial(_update, name)
        return lambda *_, **__: _ADAM_BLOCK if name == "adam_block_numel" else name.endswith("_supported")


def skip_extensions(builder: Any) -> None:
    def load(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.name in ("async_io", "gds"):
            job.fail(Failure("input", "a dry run cannot record NVMe offload", "rankcast simulate prices it"))
        return _Extension() if self.name in _OPTIMIZERS else original(self, *args, **kwargs)

    original = builder.OpBuilder.load
    builder.OpBuilder.load = load


def keep_events_pending(accelerator: Any) -> None:
    """ZeRO-3 blocks once two events are pending, which limits its memory. Blocking on a past one costs nothing."""

    class PendingEvent(torch.cuda.Event):
        def query(self) -> bool:
            return False

    accelerator.CUDA_Accelerator.Event = property(lambda _: PendingEvent)


def let_ranks_agree(utils: Any) -> None:
    """ZeRO-3 compares lists with those of a rank that may not be running."""
    utils.assert_ints_same_as_other_ranks = utils.assert_lst_len_same_as_other_ranks = nothing


def count_module_hooks(module: Any) -> None:
    for hook in (
        "pre_sub_module_forward",
        "post_sub_module_forward",
        "pre_sub_module_backward",
        "post_sub_module_backward",
    ):
        call_before(module.DeepSpeedZeRoOffload, f"{hook}_function", lambda: journal.host_task("shard_hook"))


def count_gradient_hooks(stage: Any) -> None:
    optimizer = vars(stage).get("DeepSpeedZeroOptimizer_Stage3") or stage.DeepSpeedZeroOptimizer
    call_before(optimizer, "reduce_ready_partitions_and_remove_grads", lambda: journal.host_task("gradient_hook"))
