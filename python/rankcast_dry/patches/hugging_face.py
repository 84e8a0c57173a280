"""transformers, accelerate and datasets."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from typing import Any

from rankcast_dry import job
from rankcast_dry.diagnosis import download_command
from rankcast_dry.null_gpu import runtime
from rankcast_dry.patches import call_before, nothing
from rankcast_dry.patches.versions import release_of
from rankcast_dry.protocol import Failure
from rankcast_dry.recording.journal import journal

_OLDEST_TRANSFORMERS = (5, 0)


def _stored_dtype(config: Any, otherwise: Any) -> Any:
    """Loading in another type makes a copy in each rank's host memory."""
    import torch

    stored = type(config).get_config_dict(config.name_or_path)[0] if config.name_or_path else {}
    return getattr(torch, str(stored.get("dtype") or stored.get("torch_dtype")), otherwise)


def _unset_weights(model: Any, dtype: Any) -> dict[str, Any]:
    """A checkpoint is mapped from its file, so it counts as no rank's memory."""
    import torch

    def unset(tensor: Any) -> Any:
        shape = getattr(tensor, "ds_shape", tensor.shape)
        with runtime.muted():
            empty = torch.empty(shape, dtype=dtype if tensor.is_floating_point() else tensor.dtype, device="cpu")
        return empty.zero_()

    tied = getattr(model, "all_tied_weights_keys", {})
    return {name: unset(tensor) for name, tensor in model.state_dict(keep_vars=True).items() if name not in tied}


def load_no_weights(utils: Any) -> None:
    """from_pretrained loads untouched tensors by its usual path, so ZeRO-3 and quantisers need nothing more."""
    version = sys.modules["transformers"].__version__
    if release_of(version) < _OLDEST_TRANSFORMERS:
        job.fail(Failure("input", f"the command imports transformers {version}", "A dry run needs 5.0 or newer"))
    load, get_dtype = utils.PreTrainedModel._load_pretrained_model, utils._get_dtype

    def dtype_from_config(dtype: Any, files: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        if dtype == "auto" and not getattr(config, "dtype", None):
            journal.assumptions.add("the checkpoint is taken to be fp32, since its config.json gives no dtype")
            dtype = "float32"
        return get_dtype(dtype, files, config, *args, **kwargs)

    def load_unset(model: Any, state_dict: Any, files: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        if state_dict is None:
            state_dict = _unset_weights(model, _stored_dtype(model.config, config.dtype))
            config = dataclasses.replace(config, weight_mapping=[])  # the names are the model's own already
        return load(model, state_dict, files, config, *args, **kwargs)

    utils._get_resolved_checkpoint_files = lambda *_, **__: ([], None)
    utils._get_dtype = dtype_from_config
    utils.PreTrainedModel._load_pretrained_model = staticmethod(load_unset)


def quantise_while_loading(base: Any) -> None:
    """Unset weights are never quantised already. bitsandbytes gives the same layers either way."""
    initialise = base.HfQuantizer.__init__

    def initialise_for_plain_weights(quantiser: Any, config: Any, **options: Any) -> None:
        is_bitsandbytes = config.quant_method == "bitsandbytes"
        initialise(quantiser, config, **options | ({"pre_quantized": False} if is_bitsandbytes else {}))

    base.HfQuantizer.__init__ = initialise_for_plain_weights


def require_tokenizer_files(module: Any) -> None:
    """Without its files a tokenizer is made empty, and would turn every sample into a few tokens."""
    load = module.PreTrainedTokenizerBase._from_pretrained.__func__

    def load_whole(cls: Any, files: dict[str, Any], name: Any, *args: Any, **kwargs: Any) -> Any:
        if cls.vocab_files_names and not any(files.get(key) for key in (*cls.vocab_files_names, "tokenizer_file")):
            remedy = "Copy its files there" if os.path.isdir(name) else f"Cache it first: {download_command(str(name))}"
            job.fail(Failure("input", f"the tokenizer of {name} is not on this machine", remedy))
        return load(cls, files, name, *args, **kwargs)

    module.PreTrainedTokenizerBase._from_pretrained = classmethod(load_whole)


def save_nothing(trainer: Any) -> None:
    """A checkpoint would fill the overlay, and the Hub cannot be reached."""
    for name in ("_save_checkpoint", "save_model", "push_to_hub", "init_hf_repo"):
        setattr(trainer.Trainer, name, nothing)


def run_out_for_batch_search(memory: Any) -> None:
    """Otherwise memory has no end, so that the simulator can say by how much a job misses, on any machine."""
    call_before(memory, "find_executable_batch_size", lambda: setattr(runtime.gpu, "runs_out", True))


def map_in_process(module: Any) -> None:
    """Under Landlock, a pool of processes can have neither semaphores nor sockets."""

    def in_process(original: Any) -> Any:
        return functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs | {"num_proc": None}))

    if job.confinement() == "landlock":
        module.Dataset.map = in_process(module.Dataset.map)
