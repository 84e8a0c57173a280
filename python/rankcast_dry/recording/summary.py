"""Writes this rank's program, tells the supervisor what else a report should say, and ends the process."""

from __future__ import annotations

import gc
import json
import sys
import traceback
from collections import Counter
from typing import NoReturn

import torch

from rankcast_dry import job
from rankcast_dry.protocol import Failure, Json
from rankcast_dry.recording.journal import Operation, journal
from rankcast_dry.recording.program import Program
from rankcast_dry.recording.steps import Steps

_LIBRARIES = ("torch", "transformers", "accelerate", "trl", "peft", "deepspeed", "bitsandbytes", "torchtitan")
_NOTABLE_GROWTH = 0.01  # of the peak, in one step


def _versions() -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in (*_LIBRARIES, "megatron.core")}
    return {name: str(version) for name, version in found.items() if version}


def _compute_dtype(operations: list[Operation]) -> str:
    types = Counter(line["operands"][0][1] for line, _ in operations if line.get("kernel") == "matmul")
    return next((str(name) for name, _ in types.most_common() if name in ("bf16", "fp16", "fp32")), "bf16")


def _warnings(steps: Steps, program: Program) -> list[str]:
    warnings = sorted(journal.warnings)
    if job.gpus() > 1 and not journal.communicators:
        warnings.append(f"the script made no collective, so its {job.gpus()} ranks are priced as separate jobs")
    if not steps.is_cut_short and (growth := program.growth()) > _NOTABLE_GROWTH * steps.peaks["peak_requested_bytes"]:
        warnings.append(
            f"step {steps.done} ended with {growth / 2**20:.0f} MiB more than it began with. If every step does, "
            "the job runs out of memory later; compare a run with more --steps"
        )
    if any("conv" in line.get("name", "").partition("aten::")[2] for line, _ in program.steady_operations()):
        warnings.append("convolutions ran without cuDNN, whose scratch memory and speed differ")
    return warnings


def _summary(steps: Steps) -> Json:
    program = Program(steps.profile, steps.modules.lines, steps.done)
    streams, lines = program.lines()
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with job.request().file_of(job.rank(), "program").open("w") as file:
        file.writelines(encode(line) + "\n" for line in lines)
    return {
        "streams": streams,
        "gpus": job.gpus(),
        "step": steps.done,
        "tokens": steps.tokens[max(steps.tokens, default=0)],
        "tp": max((len(group.ranks) for group in journal.tensor_groups), default=1),
        "compute_dtype": _compute_dtype(program.steady_operations()),
        "runtime": journal.runtime | ({"allocator": "expandable_segments"} if program.requests.is_expandable else {}),
        "allocator": steps.peaks,
        "versions": _versions(),
        "assumptions": sorted(journal.assumptions),
        "warnings": _warnings(steps, program),
    }


def finish(steps: Steps) -> NoReturn:
    gc.disable()  # it would walk the script's objects again and again
    journal.section = "the recorder"
    try:
        with torch._C.DisableTorchFunction():
            job.leave(summary=_summary(steps))
    except Failure as failure:
        job.fail(failure)
    except Exception:  # which the script must not catch
        job.fail(Failure("script", f"rankcast could not turn the recording into a program:\n{traceback.format_exc()}"))
