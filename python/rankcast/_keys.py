"""The scenario's keys, for type checkers and editors. scripts/update_docs.py writes them from the key table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict


class ModelConfig(Protocol):
    """A transformers config."""

    def to_dict(self) -> dict[str, Any]: ...


Count = int | str  # also "8k"
Path = str | os.PathLike[str]
Document = Path | Mapping[str, Any]


class ScenarioKeys(TypedDict, total=False):
    model: Document | ModelConfig
    machine: Document
    gpus: Count | Sequence[Count]  # several only for `plan`
    nodes: Count
    framework: Literal["deepspeed", "fsdp1", "fsdp2", "ddp", "megatron"]
    deepspeed: Document
    trainer: Path
    accelerate: Path
    runtime: Literal["torch", "native"]
    allocator: Literal["default", "expandable_segments"]
    seq_len: Count
    micro_batch: Count
    grad_accum: Count
    global_batch: Count
    zero_stage: Count
    offload_optimizer: Literal["none", "cpu", "nvme"]
    offload_param: Literal["none", "cpu", "nvme"]
    pin_memory: bool
    nvme_path: Path
    zero_init: bool
    shard_group: Count
    fsdp_wrap: Literal["layer", "none"]
    no_sync: bool
    tp: Count
    pp: Count
    vpp: Count
    cp: Count
    ep: Count
    sequence_parallel: bool
    cp_kind: Literal["ring", "ulysses"]
    overlap_comm: bool
    precision: Literal["bf16", "fp16", "fp32", "bf16_pure", "fp8"]
    grad_dtype: Literal["fp32", "bf16", "fp16"]
    attention: Literal["sdpa", "flash", "flash3", "eager", "fused_softmax"]
    kernels: Literal["eager", "fused", "compiled"]
    transformer_engine: bool
    loss: Literal["hf", "fused_ce", "fused_linear_ce", "vocab_parallel"]
    recompute: Literal["none", "selective", "full"]
    reentrant_checkpoint: bool
    activation_offload: bool
    tiled_mlp: bool
    optimizer: Literal["adamw_fused", "adamw_foreach", "adamw_loop", "adamw_8bit", "lion", "sgd"]
    param_groups: Literal["single", "decay"]
    lr: float
    betas: Sequence[float]
    weight_decay: float
    grad_clip: float
    experts: Literal["grouped", "loop"]
    routing_skew: float
    moe: Mapping[str, Any]
    lora_rank: Count
    lora_targets: str | Sequence[str]
    base_bits: Count
    objective: Literal["lm", "dpo"]


class PlanKeys(ScenarioKeys, total=False):
    """Those of `rankcast plan --help`."""

    machines: Sequence[str]
    frameworks: Sequence[str]
    tune: Sequence[str]
    top: int
    headroom: float  # per cent of a GPU's memory
    exhaustive: bool
    threads: int
    maximize: Literal["seq_len", "micro_batch"]
    tokens: float | str
    price: float | Sequence[float]  # of a GPU-hour
    mtbf: float  # hours
    checkpoint_speed: float  # GB/s
