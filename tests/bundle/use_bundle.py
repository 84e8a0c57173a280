"""What scripts/check-bundle does inside the minimal system: use_bundle.py BUNDLE [--brief]."""

import importlib.util
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

bundle = Path(sys.argv[1]).resolve()
NATIVE_STEPS = ["self-check", "run", "calibrate", "validate"]
TORCH_STEPS = ["calibrate-torch", "validate-torch"]
RAN = ("passed", "out of tolerance")


def rankcast(*words, **variables):
    return subprocess.run([bundle / "bin/rankcast", *words], env=os.environ | variables, capture_output=True, text=True)


def gpu_check(name, *words, **variables):
    """Its steps by name. The archive's files go to the folder `name`."""
    subprocess.run([bundle / "gpu-check", f"{name}.tar.gz", *words], env=os.environ | variables)
    with tarfile.open(f"{name}.tar.gz") as archive:
        archive.extractall()
    steps = {step["name"]: step for step in json.loads(Path(name, "summary.json").read_text())["steps"]}
    assert list(steps) == NATIVE_STEPS + TORCH_STEPS, "gpu-check did not reach its end"
    return steps


def check_python_package():
    sys.path.insert(0, str(bundle / "python"))
    answer = importlib.import_module("rankcast").simulate(model="llama-3.2-1b")
    assert answer.document == json.loads(rankcast("simulate", "--model", "llama-3.2-1b", "--json").stdout)


def check_cuda_worker_loads():
    check = ["run", "--self-check", "--backend", "cuda"]
    assert "needs libcublas.so" in rankcast(*check, RANKCAST_PYTHON="/bin/true").stderr
    if importlib.util.find_spec("nvidia"):  # which a PyTorch for the CPU alone lacks
        assert "no NVIDIA driver" in rankcast(*check).stderr


def check_cpu():
    steps = gpu_check("cpu", "--backend", "cpu", *sys.argv[2:])
    assert all(step["outcome"] in RAN for step in steps.values())
    for suffix in ("", "-torch"):
        again = rankcast("calibrate", "--from-samples", f"cpu/samples{suffix}.json", "--json")
        measured = json.loads(Path(f"cpu/calibrate{suffix}.json").read_text())
        assert json.loads(again.stdout)["fits"] == measured["fits"], "the samples give another profile"


def check_stand_in():
    steps = gpu_check("stand-in", "--backend", "cuda", "--brief", RANKCAST_WORKERS=bundle / "libexec/stand-in")
    assert all(steps[name]["outcome"] in RAN for name in NATIVE_STEPS)
    # PyTorch does not take the stand-in for a GPU.
    assert all("GPU" in steps[name]["summary"] and steps[name]["status"] == 2 for name in TORCH_STEPS)


def check_dry_run():
    script = """import torch
model = torch.nn.Linear(4096, 4096).cuda()
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(8, 4096, device="cuda")).sum().backward()
    optimizer.step()
"""
    done = rankcast("dry-run", "--json", "--", "python3", "-c", script)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["peak_allocated_bytes"] > 2 * 4 * 4096**2  # the weights and their gradient


assert os.getuid() != 0
check_python_package()
check_cuda_worker_loads()
check_dry_run()
check_cpu()
check_stand_in()
assert {int(entry.name) for entry in Path("/proc").glob("[0-9]*")} <= {1, os.getpid()}, "a process is left"
