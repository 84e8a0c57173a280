"""Everything that a dry run changes in Python and its libraries. Safety does not rest on any of it.

Each patch is a function of a module, and runs once that has been imported. To add one, name it in _PATCHES.
"""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from rankcast_dry.diagnosis import report_uncaught_exceptions
from rankcast_dry.garbage import collection_paused

# The module to patch, and the functions of this package that do it.
_PATCHES = {
    "multiprocessing.connection": ["python.use_loopback"],
    "multiprocess.connection": ["python.use_loopback"],
    "torch": [
        "pytorch.record_on_null_gpu",
        "pytorch.skip_rejection_sampling",
        "pytorch.disable_profilers",
        "pytorch.skip_ddp_timers",
        "pytorch.load_data_in_process",
        "launchers.spawn",
    ],
    "torch.distributed.distributed_c10d": ["pytorch.use_fake_groups"],
    "torch.distributed.run": ["launchers.torchrun"],
    "torch.distributed.fsdp._runtime_utils": ["pytorch.count_fsdp1_hooks"],
    "torch.distributed.fsdp._fully_shard._fsdp_param_group": ["pytorch.count_fsdp2_hooks"],
    "triton": ["compilers.skip_triton"],
    "torch._inductor.runtime.triton_heuristics": ["compilers.skip_inductor"],
    "torch._inductor.output_code": ["compilers.name_compiled_graphs"],
    "transformers.modeling_utils": ["hugging_face.load_no_weights"],
    "transformers.quantizers.base": ["hugging_face.quantise_while_loading"],
    "transformers.tokenization_utils_base": ["hugging_face.require_tokenizer_files"],
    "transformers.trainer": ["hugging_face.save_nothing"],
    "accelerate.utils.memory": ["hugging_face.run_out_for_batch_search"],
    "datasets.arrow_dataset": ["hugging_face.map_in_process"],
    "deepspeed.launcher.runner": ["launchers.deepspeed"],
    "deepspeed.ops.op_builder.builder": ["deepspeed.skip_extensions"],
    "deepspeed.accelerator.cuda_accelerator": ["deepspeed.keep_events_pending"],
    "deepspeed.runtime.zero.utils": ["deepspeed.let_ranks_agree"],
    "deepspeed.runtime.zero.parameter_offload": ["deepspeed.count_module_hooks"],
    "deepspeed.runtime.zero.stage3": ["deepspeed.count_gradient_hooks"],
    "deepspeed.runtime.zero.stage_1_and_2": ["deepspeed.count_gradient_hooks"],
    "megatron.core.tensor_parallel.layers": ["pytorch.note_megatron"],
}


def nothing(*_: Any, **__: Any) -> None:
    return None


def call_before(owner: Any, name: str, action: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        action()
        return original(*args, **kwargs)

    setattr(owner, name, replacement)


def _run(patch: str, module: ModuleType) -> None:
    file, function = patch.split(".")
    getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "torch":
            _run("versions.prepare_for_torch", module)
        with collection_paused():
            self._loader.exec_module(module)
        for patch in _PATCHES.pop(module.__name__, []):
            _run(patch, module)


class _PatchingFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in _PATCHES:
            return None
        others = (finder for finder in sys.meta_path if finder is not _PatchingFinder)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _PatchingFinder)
    report_uncaught_exceptions()
    _run("python.pretend_to_make_folders", sys.modules["os"])
