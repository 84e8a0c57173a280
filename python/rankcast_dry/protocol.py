"""The files through which rankcast, the supervisor and the ranks talk. All lie in one temporary folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]

FOLDER_VARIABLE = "RANKCAST_DRY_FOLDER"
RANK_VARIABLE = "RANKCAST_DRY_RANK"
GPUS_VARIABLE = "RANKCAST_DRY_GPUS"  # 0 until --gpus or a launcher has said
STEPS_VARIABLE = "RANKCAST_DRY_STEPS"
CONFINEMENT_VARIABLE = "RANKCAST_DRY_CONFINEMENT"


@dataclass(frozen=True)
class Request:
    """As api/measuring/dry_run.cpp writes it."""

    folder: Path
    command: list[str]
    null_cuda: str
    gpus: int
    gpus_per_node: int
    gpu: Json
    steps: int
    timeout_s: float
    routing: Json  # `skew`, or the `concentration` of learned loads, or `counts` by layer and expert
    may_run_unconfined: bool

    @staticmethod
    def read(folder: str) -> Request:
        return Request(Path(folder), **json.loads(Path(folder, "request.json").read_text()))

    def file_of(self, rank: int, kind: Literal["events", "log", "program"]) -> Path:
        return self.folder / f"rank-{rank}.{kind}"

    def publish(self, name: Literal["progress", "outcome"], content: Json) -> None:
        """For rankcast, which must never see half a file."""
        part = self.folder / f"{name}.part"
        part.write_text(json.dumps(content))
        part.replace(self.folder / f"{name}.json")


@dataclass
class Failure(Exception):
    kind: Literal["input", "script", "out_of_memory"]
    problem: str
    remedy: str = ""
