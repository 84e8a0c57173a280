"""How gpu-check deals with steps that go wrong, with a mock of rankcast. scripts/check-bundle has the real one."""

import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

GPU_CHECK = Path(__file__).resolve().parents[2] / "scripts/gpu_check.py"
STEPS = ["self-check", "run", "calibrate", "validate", "calibrate-torch", "validate-torch", "dry-run"]
MOCK = """#!{python} -S
import json, os, signal, sys, time
words = sys.argv[1:]
step = "self-check" if "--self-check" in words else words[0] + "-torch" * ("torch" in words)
report = dict(device="a mock", checks=[], loss=[2, 1], fits=[], figures=[], scenarios=[], median_step_time_error=0.3)
report.update(step_time_s=0.1, peak_allocated_bytes=1000, peak_reserved_bytes=1200)
status = 0
def hang():
    open({pid_file!r}, "w").write(str(os.getpid()))
    time.sleep(600)
exec({behaviour!r}.get(step, ""))
print(json.dumps(report))
sys.exit(status)
"""


class GpuCheck:
    def __init__(self, folder):
        self.folder = folder
        self.pid_file = folder / "hung"

    def start(self, behaviour, *words, **variables):
        """`behaviour` has the Python that the mock runs in each step."""
        mock = self.folder / "bin/rankcast"
        mock.parent.mkdir(exist_ok=True)
        mock.write_text(MOCK.format(python=sys.executable, behaviour=behaviour, pid_file=str(self.pid_file)))
        mock.chmod(0o755)
        return subprocess.Popen(
            [sys.executable, GPU_CHECK, "--installation", self.folder, self.folder / "out.tar.gz", *words],
            env=os.environ | {"RANKCAST_PYTHON": str(mock)} | variables,  # as Python, it answers for train.py
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __call__(self, behaviour, *words, **variables):
        return self.start(behaviour, *(words or ["--backend", "cuda"]), **variables).wait(120)

    def files(self):
        with tarfile.open(self.folder / "out.tar.gz") as archive:
            return {Path(member.name).name: archive.extractfile(member).read() for member in archive}

    def outcomes(self):
        return {step["name"]: step["outcome"] for step in json.loads(self.files()["summary.json"])["steps"]}

    def hung_step_is_gone(self):
        return not Path("/proc", self.pid_file.read_text()).exists()


@pytest.fixture
def gpu_check(tmp_path):
    return GpuCheck(tmp_path)


def test_every_step_runs_whatever_the_last_did(gpu_check):
    behaviour = {
        "run": "report['loss'] = [2, 2]",
        "calibrate": "sys.exit('no such kernel')",
        "validate": "signal.signal(signal.SIGTERM, signal.SIG_IGN); hang()",
        "validate-torch": "status = 4",
    }
    assert gpu_check(behaviour, "--backend", "cuda", "--seconds", "25") == 1
    outcomes = ["passed", "failed", "failed", "timed out", "passed", "out of tolerance", "passed"]
    assert gpu_check.outcomes() == dict(zip(STEPS, outcomes, strict=True))
    assert gpu_check.files()["calibrate.log"] == b"no such kernel\n"
    assert gpu_check.hung_step_is_gone()


@pytest.mark.parametrize(
    ("behaviour", "status"),
    [("", 0), ("status = 4", 4), ("status = 4; report['not_run'] = [dict(name='a', reason='b', failed=True)]", 1)],
)
def test_an_inaccurate_prediction_is_told_from_a_failure(gpu_check, behaviour, status):
    assert gpu_check({"validate-torch": behaviour}) == status


@pytest.mark.parametrize(
    ("behaviour", "outcome", "summary"),
    [
        ({"dry-run": "report['peak_allocated_bytes'] = 1010"}, "passed", "peak_allocated_bytes +1.0%"),
        ({"train.py": "report['step_time_s'] = 0.2"}, "out of tolerance", "step_time_s -50.0%"),
        ({"train.py": "sys.exit('CUDA error')"}, "failed", "CUDA error"),
    ],
)
def test_a_dry_run_is_compared_with_the_real_one(gpu_check, behaviour, outcome, summary):
    gpu_check(behaviour)
    step = json.loads(gpu_check.files()["summary.json"])["steps"][-1]
    assert (step["name"], step["outcome"]) == ("dry-run", outcome) and summary in step["summary"]


def test_goes_on_without_cudnn_if_that_crashes(gpu_check):
    crash = "'RANKCAST_ATTENTION' in os.environ or os.kill(os.getpid(), signal.SIGKILL)"
    assert gpu_check({"self-check": crash, "run": crash}) == 1
    passed = dict.fromkeys([*STEPS, "self-check-without-cudnn"], "passed")
    assert gpu_check.outcomes() == passed | {"self-check": "failed"}


def test_the_archive_is_small_and_has_no_secret(gpu_check):
    secrets = {"HF_TOKEN": "hush-1", "NCCL_AUTH_KEY": "hush-2", "PIP_INDEX_URL": "https://me:hush-3@example.invalid"}
    behaviour = {
        "run": "sys.exit(str(os.environ))",
        "calibrate": "open('samples.json', 'wb').write(os.urandom(11_000_000))",
        "validate": "sys.exit('first' + 'x' * 10**6 + 'last')",
    }
    gpu_check(behaviour, NCCL_DEBUG="WARN", **secrets)
    files = gpu_check.files()
    assert b"NCCL_DEBUG" in files["run.log"] and b"NCCL_DEBUG=WARN" in files["versions.txt"]
    assert not any(b"hush" in content for content in files.values())
    assert (gpu_check.folder / "out.tar.gz").stat().st_size < 10**7
    assert files["samples.json"].startswith(b"Left out")
    assert files["validate.log"].startswith(b"first") and files["validate.log"].endswith(b"last\n")


def test_interrupt_leaves_the_results_so_far_and_no_process(gpu_check):
    process = gpu_check.start({"calibrate": "hang()"}, "--backend", "cuda")
    while not gpu_check.pid_file.exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert gpu_check.outcomes() == {"self-check": "passed", "run": "passed", "calibrate": "interrupted"}
    assert gpu_check.hung_step_is_gone()


def test_replaces_no_file(gpu_check):
    (gpu_check.folder / "out.tar.gz").write_text("mine")
    assert gpu_check({}) == 2
    assert (gpu_check.folder / "out.tar.gz").read_text() == "mine"
