"""How the CUDA worker is started and ended, with a mock in its place."""

import contextlib
import os
import sys
import time
from pathlib import Path


def error_of_worker(rankcast, script, **variables):
    worker = rankcast.folder / "rankcast-worker-cuda"
    worker.write_text(f"#!/bin/sh\n{script}\nexit 127\n")
    worker.chmod(0o755)
    variables |= {"RANKCAST_WORKERS": str(rankcast.folder), "RANKCAST_PYTHON": sys.executable}
    return rankcast("run", "--self-check", "--backend", "cuda", env=os.environ | variables, status=1).stderr


def test_users_libraries_come_before_pytorchs_and_those_before_the_toolkits(rankcast):
    folder = rankcast.folder
    wanted = ["site/nvidia/cu13/lib/libcublas.so.13", "site/nvidia/nccl/lib/libnccl.so.2", "cuda/lib64/libcudnn.so.9"]
    for file in [*wanted, "site/nvidia/cufft/lib/libcufft.so.12", "nvidia/here/lib/libnccl.so.2"]:
        (folder / file).parent.mkdir(parents=True)
        (folder / file).touch()
    variables = {"LD_LIBRARY_PATH": f"{folder}/mine", "PYTHONPATH": f"{folder}/site", "CUDA_HOME": f"{folder}/cuda"}
    error_of_worker(rankcast, 'printf %s "$LD_LIBRARY_PATH" >seen', **variables)

    seen = [
        entry for entry in (folder / "seen").read_text().split(":") if not entry.startswith("/") or str(folder) in entry
    ]
    assert seen == [f"{folder}/mine", *(str((folder / file).parent) for file in wanted)]


def test_a_missing_library_is_named_with_its_remedy(rankcast):
    complaint = "echo 'worker: error while loading shared libraries: {}: cannot open shared object file'"
    error = error_of_worker(rankcast, complaint.format("libnccl.so.2"))
    assert "needs libnccl.so.2" in error and "RANKCAST_PYTHON" in error
    assert "cannot load libgomp.so.1. Install it" in error_of_worker(rankcast, complaint.format("libgomp.so.1"))


def test_what_a_failed_worker_has_started_is_asked_to_end_and_then_killed(rankcast):
    polite = "(trap 'touch asked; exit' TERM; touch a; sleep 600 & wait) &"
    deaf = "(trap '' TERM; touch b; exec sleep 600) & echo $! >deaf"
    error_of_worker(rankcast, f"{polite}\n{deaf}\nuntil [ -f a -a -f b ]; do sleep 0.01; done")
    stat = Path("/proc", (rankcast.folder / "deaf").read_text().strip(), "stat")
    deadline = time.monotonic() + 30
    with contextlib.suppress(OSError):
        while ") Z " not in stat.read_text():
            assert time.monotonic() < deadline
    assert (rankcast.folder / "asked").exists()
