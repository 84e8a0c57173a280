"""Triton's kernels allocate nothing, so they are listed, and neither compiled, tuned nor run.

torch.compile still plans and allocates as usual.
"""

from __future__ import annotations

from typing import Any

from rankcast_dry.null_gpu import runtime
from rankcast_dry.patches import nothing


def _launch(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str = "") -> None:
    from rankcast_dry.recording.triton_launches import note_launch

    note_launch(name or kernel.fn.__name__, dict(zip(kernel.arg_names, args, strict=False)) | kwargs)


def skip_triton(triton: Any) -> None:
    from triton.backends.compiler import GPUTarget

    class Driver:
        """Triton's own would build a module against the CUDA driver. Libraries ask it which kernels to choose."""

        def __init__(self) -> None:
            self.utils = self

        def get_current_target(self) -> Any:
            return GPUTarget("cuda", 10 * runtime.gpu.major + runtime.gpu.minor, 32)

        def get_active_torch_device(self) -> Any:
            import torch

            return torch.device("cuda", torch.cuda.current_device())

        def get_current_device(self) -> int:
            return int(self.get_active_torch_device().index)

        def get_current_stream(self, *_: Any) -> int:
            return 0

        def get_benchmarker(self) -> Any:
            return nothing

        def get_device_properties(self, device: int = 0) -> dict[str, int]:
            import torch

            gpu = torch.cuda.get_device_properties(device)
            sizes = {"max_shared_mem": gpu.shared_memory_per_block_optin, "max_num_regs": gpu.regs_per_multiprocessor}
            return sizes | {"multiprocessor_count": gpu.multi_processor_count, "warpSize": gpu.warp_size}

    def run(kernel: Any, *args: Any, warmup: bool = False, **kwargs: Any) -> None:
        if not warmup:
            _launch(kernel, args, kwargs)

    triton.runtime.driver.set_active(Driver())
    triton.runtime.JITFunction.run = run
    triton.runtime.Autotuner.run = lambda self, *args, **kwargs: self.fn.run(*args, **self.configs[0].kwargs | kwargs)


def name_compiled_graphs(output_code: Any) -> None:
    from rankcast_dry.recording.observer import named_call

    output_code.CompiledFxGraph.__call__ = named_call(output_code.CompiledFxGraph.__call__, "compiled code")


def skip_inductor(heuristics: Any) -> None:
    def run(tuner: Any, *args: Any, **_: Any) -> None:
        _launch(tuner.fn, args, {}, tuner.inductor_meta.get("kernel_name", ""))

    heuristics.triton_helpers.set_driver_to_gpu = nothing
    heuristics.CachingAutotuner.precompile = nothing
    heuristics.CachingAutotuner.run = run
