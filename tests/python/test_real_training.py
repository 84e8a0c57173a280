"""The probe in real training on two CPU ranks. Opt in by naming a Python that has torch, transformers, accelerate and
perhaps deepspeed:

RANKCAST_TORCH_PYTHON=/path/to/python scripts/test -R python
"""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

PYTHON = os.environ.get("RANKCAST_TORCH_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="set RANKCAST_TORCH_PYTHON")


def train(rankcast, *words):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launcher = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {
        "PYTHONPATH": str(rankcast.path.parents[1] / "python"),
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
    }
    command = [*launcher, f"--master-port={port}", Path(__file__).with_name("train_tiny.py"), *words]
    subprocess.run(command, cwd=rankcast.folder, env=environment, timeout=600, check=True)


@pytest.mark.parametrize("loop", ["engine", "pipeline", "trainer", "both"])
def test_a_probed_run_trains_the_same_and_validates(rankcast, tiny_model, loop):
    framework = "ddp" if loop == "trainer" else "deepspeed"
    lookup = "import importlib.util as util; exit(not util.find_spec('deepspeed'))"
    if framework == "deepspeed" and subprocess.run([PYTHON, "-c", lookup], check=False).returncode:
        pytest.skip("that Python has no DeepSpeed")
    (rankcast.folder / "tiny.json").write_text(json.dumps(tiny_model))
    train(rankcast, loop, "probed")
    run = json.loads((rankcast.folder / "run.json").read_text())
    assert [(rank["ids"], len(rank["step_times_s"])) for rank in run["ranks"]] == [([0], 3), ([1], 3)]

    (report,) = rankcast.json("validate", "--measured", "run.json", status=(0, 4))["scenarios"]
    expected = {
        "framework": framework,
        "gpus": 2,
        "pp": 2 if loop == "pipeline" else 1,
        "micro_batch": 2,
        "grad_accum": 2,
        "seq_len": 32,
        "precision": "fp32",
    }
    assert report["scenario"] == report["scenario"] | expected
    assert report["step_time_s"]["measured"] == pytest.approx(run["step_time_s"], 0.2)

    train(rankcast, loop, "plain")
    assert (rankcast.folder / "probed.bytes").read_bytes() == (rankcast.folder / "plain.bytes").read_bytes()
