"""Reads the request, imports the libraries that it needs, and serves it."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import traceback
from pathlib import Path

from rankcast_torch.launcher import Place, launched_place
from rankcast_torch.protocol import Command, InputError, State
from rankcast_torch.ranks import RankFailure, Ranks, summary

OLDEST_RELEASES = {"torch": (2, 11), "transformers": (5, 0)}


def require(package: str) -> None:
    oldest = OLDEST_RELEASES[package]
    remedy = (
        f'Name the Python that you train with as --python, or pip install "{package}>={oldest[0]}.{oldest[1]}" there'
    )
    try:
        version = str(importlib.import_module(package).__version__)
    except Exception as error:
        raise InputError(f"{sys.executable} cannot import {package} ({summary(error)}). {remedy}") from None
    if tuple(int(part) for part in version.split(".")[:2]) < oldest:
        raise InputError(f"{sys.executable} has {package} {version}, which is too old. {remedy}")


def prepare_environment(folder: Path) -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # a process that has asked CUDA itself cannot fork ranks
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")
    # A build that is cut off leaves a lock, on which the user's own training would then wait for ever.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder / "extensions")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"  # for its ninja
    if not launched_place():
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")


def serve(command: Command) -> None:
    request = command.request()
    prepare_environment(command.folder)
    command.report("importing PyTorch")
    require("torch")
    if request["kind"] == "train":
        require("transformers")
    module = {"describe": "device", "probe": "probing", "train": "training"}[request["kind"]]
    server = importlib.import_module(f"rankcast_torch.{module}")
    gc.freeze()  # so that no collection walks the libraries in the middle of a timing
    server.serve(request, Ranks(command, request["patience_s"]))


def main(folder: str) -> None:
    command = Command(Path(folder), (launched_place() or Place()).rank)
    try:
        serve(command)
    except InputError as error:
        command.report("", State.BAD_INPUT, str(error))
    except RankFailure as error:
        command.report("", State.FAILED, str(error))
    except Exception as error:
        traceback.print_exc()
        sys.stderr.flush()
        command.report("", State.FAILED, summary(error))
    else:
        command.finish()
        os._exit(0)  # taking PyTorch down takes a second
    os._exit(1)
