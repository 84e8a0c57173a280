"""Says what each block of memory is for, as far as modules and optimizers tell."""

from __future__ import annotations

from typing import Any

import torch

from rankcast_dry.null_gpu.tensors import has_bytes, local
from rankcast_dry.recording.journal import Label, journal
from rankcast_dry.recording.modules import Modules


def _label(value: Any, name: str, category: str, module: int | None) -> None:
    if isinstance(tensor := local(value), torch.Tensor) and has_bytes(tensor):
        storage = tensor.untyped_storage()
        is_whole = 2 * tensor.nbytes > storage.nbytes()  # else one of many in a flat buffer
        name = name if is_whole else category.replace("_", " ")
        journal.add(Label(storage.data_ptr(), name, category, module if is_whole else None))


def label_weights(modules: Modules) -> None:
    with torch._C.DisableTorchFunction():
        for module, name, parameter in modules.parameters():
            _label(getattr(parameter, "ds_tensor", parameter), name, "weights", module)
            _label(getattr(parameter, "main_grad", None), "gradient", "gradients", module)


def label_optimized(optimizer: torch.optim.Optimizer, modules: Modules) -> None:
    """What turns out to be a module's own weight is labelled again later."""
    module_of = {id(parameter): module for module, _, parameter in modules.parameters()}
    with torch._C.DisableTorchFunction():
        for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
            module = module_of.get(id(parameter))
            _label(parameter, "master weights", "master_weights", module)
            _label(parameter.grad, "gradient", "gradients", module)
            for name, state in optimizer.state.get(parameter, {}).items():
                _label(state, str(name), "optimizer_state", module)
