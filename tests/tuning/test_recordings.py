"""`simulate` against what the real trainers allocated on a null GPU. record.py makes the recordings."""

import json
from pathlib import Path

import pytest

RECORDINGS = [json.loads(line) for line in Path(__file__).with_name("recordings.jsonl").read_text().splitlines()]
WORKSPACES = 2 * 32 * 2**20  # cuBLAS has one for each pass on an H100, and a dry run counts them among the tensors


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda recording: recording["name"])
def test_tensors_peak_as_recorded(rankcast, recording):
    (rankcast.folder / "job.json").write_text(json.dumps(recording["scenario"]))
    predicted = rankcast.json("simulate", "job.json")["ranks"][0]["tensor_bytes"]
    for figure in ("at_rest", "peak"):
        assert predicted[figure] == pytest.approx(recording["tensor_bytes"][figure] - WORKSPACES, rel=0.03), figure
