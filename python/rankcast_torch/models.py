"""A scenario's model, built by transformers, with random weights."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from rankcast_torch.protocol import Json, Unavailable

ATTENTION = {"eager": "eager", "sdpa": "sdpa", "flash": "flash_attention_2", "flash3": "flash_attention_3"}
EXPERTS = {"grouped": "grouped_mm", "loop": "eager"}
ATTENTION_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj"]
WEIGHT_DEVIATION = 0.02


def require_packages(scenario: Json) -> None:
    needs = {
        ("deepspeed", "deepspeed"): scenario["framework"] == "deepspeed",
        ("peft", "peft"): scenario["lora_rank"],
        ("flash_attn", "flash-attn"): scenario["attention"] == "flash",
    }
    for (module, package), needed in needs.items():
        if needed and not importlib.util.find_spec(module):
            raise Unavailable(f"it needs {package}, which is not installed (pip install {package})")


def compute_dtype(scenario: Json) -> torch.dtype:
    return {"fp32": torch.float32, "fp16": torch.float16}.get(scenario["precision"], torch.bfloat16)


def weight_dtype(scenario: Json) -> torch.dtype:
    """DeepSpeed keeps master weights of its own, and a frozen model needs none."""
    narrow = scenario["precision"] == "bf16_pure" or scenario["framework"] == "deepspeed" or scenario["lora_rank"]
    return compute_dtype(scenario) if narrow else torch.float32


def model_class(config: Json) -> Any:
    """Importing it is most of the time that building a small model takes."""
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise Unavailable(f"transformers {transformers.__version__} has no model_type {config.get('model_type')}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[transformers.CONFIG_MAPPING[config["model_type"]]]


def random_like(parameter: torch.Tensor, device: torch.device) -> torch.nn.Parameter:
    """Vectors are mostly the gains of norms."""
    values = torch.empty_like(parameter, device=device).normal_(float(parameter.ndim == 1), WEIGHT_DEVIATION)
    return torch.nn.Parameter(values, parameter.requires_grad)


def without_storage(parameter: torch.Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)


@contextlib.contextmanager
def parameters_made_by(replace: Callable[[torch.Tensor], torch.nn.Parameter]) -> Iterator[None]:
    """Buffers, such as rotary frequencies, keep their real values."""

    def on_registration(_module: Any, _name: str, parameter: torch.Tensor | None) -> torch.Tensor | None:
        if parameter is None or hasattr(parameter, "rankcast_made"):  # a tied weight is registered twice
            return None
        made = replace(parameter)
        made.rankcast_made = True
        return made

    with torch.nn.modules.module.register_module_parameter_registration_hook(on_registration), no_init_weights():
        yield


def materialize(module: torch.nn.Module, device: torch.device, recurse: bool = True) -> None:
    """Gives values to what has none yet, in place, so that tied weights stay tied."""
    for parameter in module.parameters(recurse):
        if parameter.is_meta:
            torch.utils.swap_tensors(parameter, random_like(parameter, device))
    for owner in module.modules() if recurse else [module]:
        for name, buffer in owner.named_buffers(recurse=False):
            setattr(owner, name, buffer.to(device))


def _with_adapters(model: Any, scenario: Json) -> Any:
    import peft

    targets = scenario["lora_targets"]
    targets = {"all": "all-linear", "attention": ATTENTION_PROJECTIONS}.get(str(targets), targets)
    fp32_adapters = scenario["framework"] == "ddp" or scenario["precision"] == "bf16_pure"
    config = peft.LoraConfig(r=scenario["lora_rank"], target_modules=targets, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config, autocast_adapter_dtype=fp32_adapters)


def build_model(job: Json, make: Callable[[torch.Tensor], torch.nn.Parameter] = without_storage) -> Any:
    scenario = job["scenario"]
    config = model_class(job["config"]).config_class.from_dict(copy.deepcopy(job["config"]))
    options = {"dtype": weight_dtype(scenario), "attn_implementation": ATTENTION[scenario["attention"]]}
    if job["has_experts"]:
        options["experts_implementation"] = EXPERTS[scenario["experts"]]
    with parameters_made_by(make):
        model = transformers.AutoModelForCausalLM.from_config(config, **options)
    model.tie_weights()
    if scenario["recompute"] == "full":
        model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    return (_with_adapters(model, scenario) if scenario["lora_rank"] else model).train()


def decoder_layers(model: Any) -> list[torch.nn.Module]:
    return [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
