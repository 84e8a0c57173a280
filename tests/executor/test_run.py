"""`rankcast run` from outside: its results, and how it starts, refuses and ends jobs."""

import contextlib
import json
import math
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost", "--bind-to", "none"]
SMALL_BUCKETS = json.dumps({"zero_optimization": {"reduce_bucket_size": 1e6}})
LOCAL_MPI = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_plm": "isolated"}


@pytest.fixture
def job(tiny_model):
    model = ["--model", json.dumps(tiny_model), "--deepspeed", SMALL_BUCKETS]
    return [*model, "--seq-len", "16", "--precision", "fp32", "--lr", "0.002"]


def workers_below(folder):
    """The process of each rank whose command names `folder`."""
    ranks = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (entry / "cmdline").read_text().split("\0")
            if any(word.startswith(str(folder)) for word in words[1:]):
                variables = dict(item.split("=", 1) for item in (entry / "environ").read_text().split("\0") if item)
                ranks[variables.get("OMPI_COMM_WORLD_RANK", "launcher")] = int(entry.name)
    return ranks


@pytest.fixture
def endless(rankcast, job, tiny_model, tmp_path):
    """Starts two ranks that train until they are stopped, and checks afterwards that nothing of them is left."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    started = []

    def start(*words):
        offload = ["--zero-stage", "3", "--offload-optimizer", "nvme", "--nvme-path", scratch]
        offload += ["--model", json.dumps(tiny_model | {"vocab_size": 8192})]  # enough to go to the drive
        command = [rankcast.path, "run", *job, "--gpus", "2", "--steps", "1000000", *offload, *words]
        process = subprocess.Popen(
            command,
            env=os.environ | {"TMPDIR": str(scratch)},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        while not any(events.read_text().count("\n") > 2 for events in scratch.glob("*/events.jsonl")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        return process, workers_below(scratch)

    yield start
    for process in started:
        process.kill()
    assert workers_below(scratch) == {}
    assert list(scratch.iterdir()) == []


def test_layout_changes_no_loss_and_bytes_are_as_predicted(rankcast, job):
    sharded = [*job, "--global-batch", "6", "--gpus", "3", "--zero-stage", "3"]
    plain = rankcast.json("run", *job, "--global-batch", "6", "--steps", "3")
    measured = rankcast.json("run", *sharded, "--steps", "3")
    predicted = rankcast.json("simulate", *sharded, "--runtime", "native", "--machine", "cpu")

    assert measured["loss"] == pytest.approx(plain["loss"], abs=1e-4)
    assert plain["loss"][0] == pytest.approx(math.log(256), abs=0.1)
    assert rankcast.json("run", *job, "--global-batch", "6", "--steps", "1", "--seed", "1")["loss"] != plain["loss"][:1]
    assert [rank["ids"] for rank in measured["ranks"]] == [[0], [1], [2]]
    for entry in predicted["ranks"]:
        for rank in entry["ids"]:
            for key in ("tensor_bytes", "collectives"):
                assert measured["ranks"][rank][key] == entry[key]


def test_joins_a_launcher(rankcast, job):
    command = [*MPIRUN, "-n", "2", rankcast.path, "run", *job, "--steps", "2", "--json"]
    done = subprocess.run(command, env=os.environ | LOCAL_MPI, capture_output=True, text=True, timeout=120, check=True)
    assert json.loads(done.stdout)["loss"] == rankcast.json("run", *job, "--steps", "2", "--gpus", "2")["loss"]


@pytest.mark.parametrize(
    "words",
    [["run", "--self-check"], ["run", "--model", "tiny-llama"], ["calibrate", "--only", "system", "-o", "p.json"]],
)
def test_refuses_a_launcher_whose_ranks_mpi_does_not_find(rankcast, words):
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "16"}
    error = rankcast(*words, "--gpus", 16, env=os.environ | LOCAL_MPI | slurm, status=2).stderr
    assert all(part in " ".join(error.split()) for part in ("rank 0 of 16", "rank 0 of 1.", "--mpi=pmix"))
    assert not (rankcast.folder / "p.json").exists()


def test_passes_over_the_mpirun_of_another_mpi(rankcast):
    other = rankcast.folder / "mpirun"
    other.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "HYDRA build details:"\n')
    other.chmod(0o755)
    first = os.environ | {"PATH": f"{rankcast.folder}:{os.environ['PATH']}"}
    assert rankcast.json("run", "--self-check", env=first)["gpus"] == 2

    only = os.environ | {"PATH": str(rankcast.folder)}
    assert rankcast.json("run", "--self-check", env=only)["gpus"] == 1
    assert "Open MPI's mpirun" in rankcast("run", "--self-check", "--gpus", 2, env=only, status=2).stderr


def test_a_folder_in_memory_is_not_taken_for_a_drive(rankcast, job, tiny_model):
    probing = ["calibrate", "--only", "nvme", "--gpus", 1, "--seconds", 0.1]
    training = ["run", *job, "--steps", 2, "--zero-stage", 3, "--offload-optimizer", "nvme"]
    for words in (probing, [*training, "--model", tiny_model | {"vocab_size": 8192}]):
        warnings = rankcast.json(*words, "--nvme-path", "/dev/shm")["warnings"]
        assert any("/dev/shm is in memory" in warning for warning in warnings)


def test_process_peak_follows_the_tensors(rankcast, tiny_model):
    model = tiny_model | {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 6, "vocab_size": 16000}
    run = rankcast.json(
        "run", "--model", model, "--seq-len", 64, "--zero-stage", 1, "--steps", 3, "--deepspeed", SMALL_BUCKETS
    )
    rank = run["ranks"][0]
    if os.environ.get("ASAN_OPTIONS"):
        pytest.skip("the address sanitizer holds on to freed memory")
    assert rank["lifetime_tensor_bytes"] > 500e6
    growth = rank["peak_process_bytes"] - rank["baseline_process_bytes"]
    assert growth == pytest.approx(rank["lifetime_tensor_bytes"] + rank["pending_release_bytes"], rel=0.05)


def test_skew_operations_trace_and_dump(rankcast, job, tiny_model):
    model = tiny_model | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    words = ["run", *job, "--model", model, "--gpus", 2, "--ep", 2, "--steps", 4, "--repeat-batch"]
    run = rankcast.json(*words, "--trace", "trace.json", "--dump", "weights.safetensors")

    assert run["loss"][-1] < 0.9 * run["loss"][0]
    assert 1 < run["routing_skew"] <= 2
    assert {"grouped_matmul", "all_to_all"} <= {kind["kind"] for kind in run["ranks"][1]["operations"]}
    assert "measured rank 1" in (rankcast.folder / "trace.json").read_text()
    dump = (rankcast.folder / "weights.safetensors").read_bytes()
    (length,) = struct.unpack("<Q", dump[:8])
    header = json.loads(dump[8 : 8 + length])
    assert header["model.layers.1.mlp.experts.down_proj"]["shape"] == [4, 64, 128]
    assert header["tokens"]["data_offsets"][1] == len(dump) - 8 - length
    assert "Trained 4 steps" in rankcast(*words).stdout


def test_self_check(rankcast):
    report = rankcast.json("run", "--self-check")
    assert report["passed"]
    assert report["gpus"] == 2
    assert any("all_reduce" in check["name"] for check in report["checks"])


def test_refuses_what_does_not_fit(rankcast):
    run = rankcast.json("run", "--model", "llama-3.1-405b", "--gpus", 512, "--zero-stage", 3, status=3)
    assert not run["fits"]
    assert run["failure"]["needed_bytes"] > run["failure"]["available_bytes"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--precision", "fp16"], "fp16"),
        (["--attention", "eager"], "eager"),
        (["--optimizer", "lion"], "lion"),
        (["--steps", "0"], "steps"),
        (["--dump", "pipe"], "--dump"),
        (["--zero-stage", "3", "--offload-optimizer", "nvme", "--nvme-path", "absent"], "nvme_path"),
    ],
)
def test_refuses_by_name(rankcast, job, words, named):
    os.mkfifo(rankcast.folder / "pipe")
    assert named in rankcast("run", *job, *words, status=2).stderr


def test_interrupt_leaves_nothing(endless):
    process, _ = endless()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT


@pytest.mark.parametrize(("sent", "said"), [(signal.SIGKILL, "was killed"), (signal.SIGABRT, "was ended by signal 6")])
def test_a_rank_that_dies_is_named(endless, sent, said):
    process, ranks = endless()
    os.kill(ranks["1"], sent)
    error = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert f"rank 1 {said}" in error
    assert "step " in error


def test_a_rank_that_hangs_is_named(endless):
    process, ranks = endless("--timeout", "3")
    os.kill(ranks["1"], signal.SIGSTOP)
    error = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "rank 1 hung in" in error
    assert "rank 0 waited for other ranks in" in error
