"""Writes orders.jsonl: the order in which the real libraries run each rank's passes, in PyTorch's notation.

"2F0" is stage 2's forward pass of micro-batch 0, and "&" joins an overlapped pair. Run it by hand, with torch
installed and github.com/deepseek-ai/DualPipe on PYTHONPATH. No process group is needed: nothing is sent.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any
from unittest import mock

import dualpipe
import torch
from torch.distributed.pipelining import schedules

TORCH_CASES = {  # pp, vpp, micro-batches
    ("1f1b", "ScheduleInterleaved1F1B"): [(2, 2, 4), (3, 3, 6), (4, 2, 4), (4, 2, 12)],
    ("zero_bubble", "ScheduleInterleavedZeroBubble"): [
        (2, 1, 1),
        (3, 1, 9),
        (4, 1, 8),
        (4, 2, 3),
        (4, 2, 10),
        (3, 3, 6),
    ],
    ("zbv", "ScheduleZBVZeroBubble"): [(2, 2, 1), (2, 2, 4), (3, 2, 9), (4, 2, 5), (4, 2, 7), (5, 2, 12)],
    ("dualpipev", "ScheduleDualPipeV"): [(2, 2, 4), (3, 2, 9), (4, 2, 8), (5, 2, 13)],
}
DUALPIPE_CASES = [(2, 4), (4, 8), (6, 14), (8, 20)]  # pp, micro-batches


def torch_orders(name: str, pp: int, vpp: int, batches: int) -> list[str]:
    stages = [mock.MagicMock(group_size=pp, group_rank=0, num_stages=pp * vpp) for _ in range(vpp)]
    with mock.patch.object(schedules, "_check_torch_compile_compatibility"):
        order = getattr(schedules, name)(stages, batches).pipeline_order
    return [
        " ".join("&".join(map(str, action.sub_actions or [action])) for action in order[rank] if action is not None)
        for rank in range(pp)
    ]


def dualpipe_order(pp: int, rank: int, batches: int) -> str:
    """Runs DualPipe.step with its compute and its transfers replaced by a log."""
    with mock.patch("torch.cuda.current_device", return_value=0), mock.patch("torch.device"):
        stage = mock.MagicMock(spec=torch.nn.Module)
        stage.parameters.return_value = iter([mock.Mock(device=torch.device())])
        with mock.patch("torch.nn.ModuleList"):
            pipe = dualpipe.DualPipe((stage, stage), process_group=mock.Mock(size=lambda: pp, rank=lambda: rank))
    log: list[str] = []
    awaiting_weights: list[str] = []
    done: dict[tuple[int, bool], int] = {}

    def spell(phase: int, letter: str) -> str:
        copy = phase ^ pipe.is_in_second_half
        turn = done[copy, letter == "F"] = done.get((copy, letter == "F"), -1) + 1
        return f"{pp - 1 - rank if copy else rank}{letter}{copy * batches // 2 + turn}"

    def backward(phase: int, enable_zb: bool = False) -> None:
        log.append(spell(phase, "I" if enable_zb else "B"))
        if enable_zb:
            awaiting_weights.append(log[-1].replace("I", "W"))

    pipe._forward_compute_chunk = lambda phase: log.append(spell(phase, "F"))
    pipe._backward_compute_chunk = backward
    pipe._forward_backward_compute_chunk = lambda f, b: log.append(f"{spell(f, 'F')}&{spell(b, 'B')}")
    pipe._weight_chunk = lambda: log.append(awaiting_weights.pop(0))
    for transfer in ("_recv_forward", "_send_forward", "_recv_backward", "_send_backward"):
        setattr(pipe, transfer, lambda phase: None)
    with mock.patch("torch.stack"):
        pipe.step(torch.zeros(batches), num_chunks=batches, criterion=print, labels=[torch.zeros(batches)])
    return " ".join(log)


def main() -> None:
    dualpipe.set_p2p_tensor_shapes([(1,)])
    dualpipe.set_p2p_tensor_dtype(torch.float32)
    rows: list[dict[str, Any]] = []
    for (schedule, name), cases in TORCH_CASES.items():
        for pp, vpp, batches in cases:
            keys = {"schedule": schedule, "pp": pp, "vpp": vpp, "grad_accum": batches}
            source = f"torch {torch.__version__} {name}"
            rows.append({"source": source, "keys": keys, "ranks": torch_orders(name, pp, vpp, batches)})
    for pp, batches in DUALPIPE_CASES:
        keys = {"schedule": "dualpipe", "pp": pp, "grad_accum": batches}
        ranks = [dualpipe_order(pp, rank, batches) for rank in range(pp)]
        rows.append({"source": f"DualPipe {dualpipe.__version__}", "keys": keys, "ranks": ranks})
    Path(__file__).with_name("orders.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
