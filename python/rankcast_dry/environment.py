"""The environment in which the command runs."""

from __future__ import annotations

import os
from pathlib import Path

from rankcast_dry.confinement import Confinement
from rankcast_dry.protocol import (
    CONFINEMENT_VARIABLE,
    FOLDER_VARIABLE,
    GPUS_VARIABLE,
    RANK_VARIABLE,
    STEPS_VARIABLE,
    Request,
)

_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "KINETO_LOG_LEVEL": "5",  # the profiler would complain of the missing GPU
    "DS_ACCELERATOR": "cuda",
    "HF_DEACTIVATE_ASYNC_LOAD": "1",  # so that weights are allocated in one order
    # Without a network, libraries would wait and try again.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "0",
    "WANDB_MODE": "disabled",
    # Nothing is compiled or timed.
    "USE_PYTORCH_KERNEL_CACHE": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_SHAPE_PADDING": "0",
}
# Kernels that were never compiled must not reach the user's caches, nor real ones be loaded from them.
_OWN_FOLDERS = ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_OF_THIS_MACHINE = ("CUDA_VISIBLE_DEVICES", "PYTORCH_NVML_BASED_CUDA_CHECK", "RANK", "LOCAL_RANK", "WORLD_SIZE")


def variables_of_rank(rank: int, gpus: int, gpus_per_node: int) -> dict[str, str]:
    """As torchrun sets them."""
    values = {
        GPUS_VARIABLE: gpus,
        "RANK": rank,
        "WORLD_SIZE": gpus,
        "LOCAL_RANK": rank % gpus_per_node,
        "LOCAL_WORLD_SIZE": min(gpus, gpus_per_node),
        "GROUP_RANK": rank // gpus_per_node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
    }
    return {name: str(value) for name, value in values.items()}


def _mirror(original: Path, mirror: Path) -> None:
    """The same folders, with links to the files, so that a library can add its locks and results."""
    for folder, _, files in os.walk(original):
        copy = mirror / Path(folder).relative_to(original)
        copy.mkdir(parents=True, exist_ok=True)
        for name in files:
            if not name.endswith(".lock"):
                (copy / name).symlink_to(Path(folder, name))


def _writable_caches(folder: Path) -> dict[str, str]:
    """Landlock has no overlays, and Hugging Face's libraries write to these even when they only read."""
    cache = os.getenv("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    home = Path(os.getenv("HF_HOME", f"{cache}/huggingface"))
    _mirror(Path(os.getenv("HF_DATASETS_CACHE", home / "datasets")).absolute(), folder / "datasets")
    return {"HF_DATASETS_CACHE": str(folder / "datasets"), "HF_MODULES_CACHE": str(folder / "modules")}


def common_environment(request: Request, confinement: Confinement) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_THIS_MACHINE} | _SETTINGS
    for name in _OWN_FOLDERS:
        environment[name] = str(request.folder / name.lower())
        os.mkdir(environment[name])
    if confinement == "landlock":
        environment |= _writable_caches(request.folder)
    # Lists of paths cannot hold every name that rankcast's own folder may have.
    site, library = request.folder / "site", request.folder / "libcuda.so.1"
    site.symlink_to(Path(__file__).with_name("site"))
    library.symlink_to(request.null_cuda)
    for name, first in (("PYTHONPATH", site), ("LD_PRELOAD", library)):
        environment[name] = ":".join(filter(None, [str(first), environment.get(name)]))
    own = {FOLDER_VARIABLE: str(request.folder), "RANKCAST_DRY_SITE": str(site), CONFINEMENT_VARIABLE: confinement}
    return environment | own


def environment_of_rank(common: dict[str, str], request: Request, rank: int, gpus: int, steps: int) -> dict[str, str]:
    """With several GPUs, even a command without a launcher is one rank of them."""
    own = {RANK_VARIABLE: str(rank), GPUS_VARIABLE: str(gpus), STEPS_VARIABLE: str(steps)}
    return common | own | (variables_of_rank(rank, gpus, request.gpus_per_node) if gpus > 1 else {})
