"""PyTorch itself. Some of these run while it is still being imported, so they import little."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from rankcast_dry import job
from rankcast_dry.patches import call_before, nothing
from rankcast_dry.recording.journal import journal


def record_on_null_gpu(torch: Any) -> None:
    from rankcast_dry.null_gpu import hollow, values
    from rankcast_dry.recording import observer

    torch.backends.cudnn.enabled = False  # cuDNN has no stand-in
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.cuda._device_count_nvml = lambda: -1  # NVML would count this machine's GPUs
    torch.distributed.get_backend = lambda group=None: "nccl"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are overridden
        values.install()
        hollow.install()
        observer.install()


def skip_rejection_sampling(torch: Any) -> None:
    """trunc_normal_ draws until every value is within its bounds, which unset values may never be."""

    def draw_once(tensor: Any, mean: float, std: float, *_: Any, **__: Any) -> Any:
        with torch.no_grad():
            return tensor.normal_(mean, std)

    torch.nn.init._no_grad_trunc_normal_ = draw_once


def disable_profilers(torch: Any) -> None:
    """There can be only one, and it cannot be restarted inside a named range."""
    for method in ("prepare_trace", "start_trace", "stop_trace", "export_chrome_trace"):
        setattr(torch.profiler.profile, method, nothing)
    torch.profiler.profile._transit_action = nothing
    ranges = torch.autograd.profiler.record_function
    ranges.__enter__, ranges.__exit__ = lambda self: self, nothing


def load_data_in_process(torch: Any) -> None:
    """Workers hand over their tensors through Unix sockets, and their time is not priced."""

    def get_iterator(loader: Any) -> Any:
        loader.num_workers, loader.timeout = 0, 0
        loader.__dict__["persistent_workers"] = False
        return original(loader)

    original = torch.utils.data.DataLoader._get_iterator
    torch.utils.data.DataLoader._get_iterator = get_iterator


def use_fake_groups(c10d: Any) -> None:
    """Every group of every backend is the fake one, which opens no socket. null_gpu/collectives.py does its work."""
    from torch._C._distributed_c10d import FakeProcessGroup

    initialise, make_group = c10d.init_process_group, c10d._new_process_group_helper

    @functools.wraps(initialise)
    def init_process_group(*_: Any, **__: Any) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        initialise("fake", store=FakeStore(), rank=job.rank(), world_size=job.gpus())

    def new_group(size: int, rank: int, ranks: list[int], _: str, *args: Any, **kwargs: Any) -> Any:
        options = kwargs | {"backend_options": FakeProcessGroup.Options(), "device_id": None}
        return make_group(size, rank, ranks, c10d.Backend("fake"), *args, **options)

    @functools.wraps(c10d.split_group)
    def split_group(parent_pg: Any = None, split_ranks: Any = (), *_: Any, **kwargs: Any) -> Any:
        members = c10d.get_process_group_ranks(parent_pg)
        for ranks in ([members[index] for index in part] for part in split_ranks):
            if job.rank() in ranks:
                return c10d.new_group(ranks, use_local_synchronization=True, group_desc=kwargs.get("group_desc"))
        return c10d.GroupMember.NON_GROUP_MEMBER

    c10d.init_process_group, c10d._new_process_group_helper = init_process_group, new_group
    c10d.split_group, c10d.monitored_barrier = split_group, nothing


def skip_ddp_timers(torch: Any) -> None:
    """DDP waits for the GPU to time its first ten iterations, and afterwards only one in a hundred."""
    torch.distributed.Logger.set_runtime_stats_and_log = nothing


def _fsdp_hook() -> None:
    journal.runtime["fsdp_hooks"] = True
    journal.host_task("shard_hook")


def count_fsdp1_hooks(runtime_utils: Any) -> None:
    for hook in ("_pre_forward", "_post_forward", "_pre_backward_hook", "_post_backward_hook"):
        call_before(runtime_utils, hook, _fsdp_hook)


def count_fsdp2_hooks(module: Any) -> None:
    for hook in ("pre_forward", "post_forward", "pre_backward", "post_backward"):
        call_before(module.FSDPParamGroup, hook, _fsdp_hook)


def note_megatron(layers: Any) -> None:
    call_before(layers.ColumnParallelLinear, "__init__", lambda: journal.runtime.update(wrapped_launches=True))
