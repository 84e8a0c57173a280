"""A model under DDP, FSDP or DeepSpeed, set up as the job that rankcast predicts."""

from __future__ import annotations

import contextlib
import logging
import os
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from rankcast_torch.device import DTYPES
from rankcast_torch.models import (
    build_model,
    compute_dtype,
    decoder_layers,
    materialize,
    random_like,
)
from rankcast_torch.protocol import Json, Unavailable

LOSS_SCALE_POWER = 6  # the usual start is so high that the first steps overflow, and skip their update
ADAMW_VARIANTS = {"adamw_fused": {"fused": True}, "adamw_foreach": {"foreach": True}, "adamw_loop": {"foreach": False}}
DEEPSPEED_KEYS = {
    *("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping", "optimizer"),
    *("zero_optimization", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"),
    *("bf16", "fp16", "torch_autocast", "data_types", "communication_data_type"),
    *("prescale_gradients", "gradient_predivide_factor"),
}


def parameter_groups(model: Any, scenario: Json) -> list[Json]:
    """As in the Trainer, biases and norms do not decay."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if scenario["param_groups"] == "single":
        return [{"params": trained}]
    exempt = {id(each) for name, each in model.named_parameters() if "bias" in name or "norm" in name or "ln_" in name}
    groups: list[Json] = [
        {"params": [each for each in trained if id(each) not in exempt]},
        {"params": [each for each in trained if id(each) in exempt], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def adam_settings(scenario: Json) -> Json:
    return {"lr": scenario["lr"], "betas": tuple(scenario["betas"]), "weight_decay": scenario["weight_decay"]}


def adamw(model: Any, scenario: Json) -> torch.optim.Optimizer:
    variant = ADAMW_VARIANTS[scenario["optimizer"]]
    return torch.optim.AdamW(parameter_groups(model, scenario), **adam_settings(scenario), **variant)


class Framework:
    """What a training loop calls. As it stands, it is the loop of PyTorch's tutorials."""

    def __init__(self, model: Any, scenario: Json, device: torch.device) -> None:
        self.model, self.scenario, self.device = model, scenario, device
        self.optimizer = adamw(model, scenario)
        self.scaler = torch.amp.GradScaler(device.type, 2**LOSS_SCALE_POWER, enabled=scenario["precision"] == "fp16")

    def micro_batch(self, last: bool) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens, labels=tokens, use_cache=False).loss

    def backward(self, loss: torch.Tensor, last: bool) -> None:
        self.scaler.scale(loss / self.scenario["grad_accum"]).backward()

    def clip(self, limit: float) -> None:
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit)

    def step(self) -> None:
        if self.scenario["grad_clip"]:
            self.scaler.unscale_(self.optimizer)
            self.clip(self.scenario["grad_clip"])
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()


class Ddp(Framework):
    def __init__(self, job: Json, device: torch.device) -> None:
        model = build_model(job)
        materialize(model, device)
        if job["scenario"]["gpus"] > 1:
            model = torch.nn.parallel.DistributedDataParallel(model)
        if job["fake_group"]:
            model.register_comm_hook(None, noop_hook)  # DDP reads an all-reduce's result, which that group leaves out
        super().__init__(model, job["scenario"], device)

    def micro_batch(self, last: bool) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if last or self.scenario["gpus"] == 1 else self.model.no_sync()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.scenario["precision"] not in ("bf16", "fp16") and not self.scenario["lora_rank"]:
            return super().forward(tokens)
        with torch.autocast(self.device.type, compute_dtype(self.scenario), self.scenario["precision"] != "fp32"):
            return super().forward(tokens)


def _mixed_precision(scenario: Json) -> Json:
    if scenario["precision"] == "fp32":
        return {}
    return {"param_dtype": compute_dtype(scenario), "reduce_dtype": DTYPES[scenario["grad_dtype"]]}


def _mesh(scenario: Json, device: torch.device) -> Any:
    shards = scenario["shard_group"] or scenario["gpus"]
    if shards == scenario["gpus"]:
        return init_device_mesh(device.type, (shards,))
    return init_device_mesh(device.type, (scenario["gpus"] // shards, shards), mesh_dim_names=("replicate", "shard"))


def _units(model: Any, scenario: Json) -> list[torch.nn.Module]:
    return decoder_layers(model) if scenario["fsdp_wrap"] == "layer" else []


class Fsdp1(Framework):
    def __init__(self, job: Json, device: torch.device) -> None:
        scenario, model = job["scenario"], build_model(job)
        mesh = _mesh(scenario, device)
        strategies = ("SHARD_GRAD_OP", "FULL_SHARD") if mesh.ndim == 1 else ("_HYBRID_SHARD_ZERO2", "HYBRID_SHARD")
        model = fsdp.FullyShardedDataParallel(
            model,
            sharding_strategy=fsdp.ShardingStrategy[strategies[scenario["zero_stage"] == 3]],
            cpu_offload=fsdp.CPUOffload(scenario["offload_optimizer"] == "cpu"),
            auto_wrap_policy=ModuleWrapPolicy({type(unit) for unit in _units(model, scenario)}),
            mixed_precision=fsdp.MixedPrecision(**_mixed_precision(scenario)),
            param_init_fn=partial(materialize, device=device, recurse=False),
            device_id=device,
            use_orig_params=True,
            device_mesh=mesh,
        )
        super().__init__(model, scenario, device)

    def micro_batch(self, last: bool) -> AbstractContextManager[Any]:
        return self.model.no_sync() if self.scenario["no_sync"] and not last else contextlib.nullcontext()

    def clip(self, limit: float) -> None:
        self.model.clip_grad_norm_(limit)


class Fsdp2(Framework):
    def __init__(self, job: Json, device: torch.device) -> None:
        scenario, model = job["scenario"], build_model(job)
        options = {
            "mesh": _mesh(scenario, device),
            "mp_policy": fsdp.MixedPrecisionPolicy(**_mixed_precision(scenario)),
        }
        if scenario["offload_optimizer"] == "cpu":
            options["offload_policy"] = fsdp.CPUOffloadPolicy(scenario["pin_memory"] and device.type == "cuda")
        for unit in _units(model, scenario):
            materialize(unit, device)
            fsdp.fully_shard(unit, reshard_after_forward=scenario["zero_stage"] == 3, **options)
        materialize(model, device)
        super().__init__(fsdp.fully_shard(model, **options), scenario, device)

    def micro_batch(self, last: bool) -> AbstractContextManager[Any]:
        self.model.set_requires_gradient_sync(last or not self.scenario["no_sync"])
        return contextlib.nullcontext()


def _without_auto(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without_auto(value) for key, value in config.items() if value != "auto"}


def deepspeed_config(job: Json) -> Json:
    """What bears on the step. Monitors would write or upload, and only the Trainer can fill in a scheduler."""
    config: Json = _without_auto({key: value for key, value in job["deepspeed"].items() if key in DEEPSPEED_KEYS})
    config["fp16"]["initial_scale_power"] = LOSS_SCALE_POWER
    if "optimizer" in config:
        config["optimizer"]["params"] = adam_settings(job["scenario"]) | config["optimizer"].get("params", {})
    return config


class DeepSpeed(Framework):
    def __init__(self, job: Json, device: torch.device) -> None:
        registers = job["registers_host_memory"]
        os.environ.update(DS_ACCELERATOR=device.type, DS_PIN_MEMORY_REGISTER_DEVICE="1")
        os.environ["DS_PIN_MEMORY_BACKEND"] = "native" if registers else "torch"
        import deepspeed

        deepspeed.utils.logger.setLevel(logging.WARNING)
        if registers and not hasattr(deepspeed.get_accelerator(), "register_host_memory"):
            raise Unavailable(
                f"DeepSpeed {deepspeed.__version__} cannot register host memory (pip install -U deepspeed)"
            )
        self.scenario, config = job["scenario"], deepspeed_config(job)
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # on a CPU, it would bypass the calibrated gloo
        deepspeed.init_distributed(auto_mpi_discovery=False)
        sharded = self.scenario["zero_stage"] == 3 and self.scenario["zero_init"]
        with deepspeed.zero.Init(config_dict_or_path=config) if sharded else contextlib.nullcontext():
            model = build_model(job, partial(random_like, device=device))
        materialize(model, device)
        if "optimizer" in config:
            optimizer = {"model_parameters": parameter_groups(model, self.scenario)}
        elif self.scenario["offload_optimizer"] != "none":
            groups = parameter_groups(model, self.scenario)
            optimizer = {"optimizer": deepspeed.ops.adam.DeepSpeedCPUAdam(groups, **adam_settings(self.scenario))}
        else:
            optimizer = {"optimizer": adamw(model, self.scenario)}
        self.model, *_ = deepspeed.initialize(model=model, config=config, **optimizer)

    def backward(self, loss: torch.Tensor, last: bool) -> None:
        self.model.backward(loss)
        if not last:
            self.model.step()  # which only counts the micro-batch

    def step(self) -> None:
        self.model.step()


FRAMEWORKS = {"ddp": Ddp, "fsdp1": Fsdp1, "fsdp2": Fsdp2, "deepspeed": DeepSpeed}
