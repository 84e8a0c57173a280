"""Reads how accelerate shards a Trainer's model: accelerate/utils/dataclasses.py and parallelism_config.py."""

from __future__ import annotations

import os
from typing import Any

from rankcast._request import Json

# FSDP1's strategies: the stage, and whether a copy of the model is sharded over one node only.
STRATEGIES = {
    "FULL_SHARD": (3, False),
    "SHARD_GRAD_OP": (2, False),
    "HYBRID_SHARD": (3, True),
    "HYBRID_SHARD_ZERO2": (2, True),
}


def _wrap_keys(policy: Any) -> Json:
    if policy is None:
        return {"fsdp_wrap": "none"}
    name = getattr(getattr(policy, "func", policy), "__name__", type(policy).__name__)
    if name == "transformer_auto_wrap_policy":
        return {"fsdp_wrap": "layer"}
    setting = {"setting": f"auto_wrap_policy = {name}", "nearest": "of one unit a layer"}
    return {"fsdp_wrap": "layer", "unmodelled": [setting | {"memory": "unknown", "key": "fsdp_wrap"}]}


def _offload_keys(policy: Any) -> Json:
    """A flag, FSDP1's CPUOffload, or one of FSDP2's policies, of which only that for the CPU has `pin_memory`."""
    if policy is not True and not getattr(policy, "offload_params", hasattr(policy, "pin_memory")):
        return {}
    return {"offload_param": "cpu", "offload_optimizer": "cpu", "pin_memory": getattr(policy, "pin_memory", True)}


def fsdp_keys(plugin: Any, world: int, syncs_each_batch: bool) -> Json:
    stage, within_node = 3 if plugin.reshard_after_forward else 2, False
    if plugin.fsdp_version == 1:
        strategy = (plugin.sharding_strategy or plugin.reshard_after_forward).name.strip("_")
        if strategy == "NO_SHARD":
            return {"framework": "ddp"}
        stage, within_node = STRATEGIES[strategy]
    keys = {"framework": f"fsdp{plugin.fsdp_version}", "zero_stage": stage, "no_sync": not syncs_each_batch}
    if within_node and (node := int(os.environ.get("LOCAL_WORLD_SIZE", world))) < world:
        keys["shard_group"] = node
    if plugin.activation_checkpointing:
        keys["recompute"] = "full"
    return keys | _wrap_keys(plugin.auto_wrap_policy) | _offload_keys(plugin.cpu_offload)


def mesh_keys(mesh: Any) -> Json:
    """Of a ParallelismConfig, or None."""

    def size(name: str) -> int:
        return getattr(mesh, f"{name}_size", None) or 1

    keys: Json = {"tp": size("tp")} if size("tp") > 1 else {}
    for name, kind in (("cp", "ring"), ("sp", "ulysses")):
        if size(name) > 1:
            keys |= {"cp": size(name), "cp_kind": kind}
    if size("dp_replicate") > 1 and size("dp_shard") > 1:
        keys["shard_group"] = size("dp_shard") * size("cp")
    return keys
