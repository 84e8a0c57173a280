"""Dry runs of many scripts for the price of one import of PyTorch: one_import.py JOBS.json [MODULE...]

It is itself the command of a dry run, and so confined and patched. For each job it forks, and plays the supervisor.
"""

import importlib
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

from rankcast_dry import job as this
from rankcast_dry.assembly import write_program_file
from rankcast_dry.environment import environment_of_rank
from rankcast_dry.protocol import FOLDER_VARIABLE, Request


def become(request):
    os.environ.update(environment_of_rank({FOLDER_VARIABLE: str(request.folder)}, request, 0, request.gpus, 3))
    os.dup2(os.open(request.file_of(0, "log"), os.O_WRONLY | os.O_CREAT), 1)
    os.dup2(1, 2)
    sys.argv = request.command
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


def wait_for(child, request):
    events = {}
    while not events.keys() & {"summary", "failure", "exception"}:
        time.sleep(0.05)
        has_ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        for line in request.file_of(0, "events").read_text().split("\n")[:-1]:
            events |= json.loads(line)
        if has_ended:
            events.setdefault("exception", {"problem": request.file_of(0, "log").read_text()})
    os.kill(child, signal.SIGKILL)
    seconds = sum(os.wait4(child, 0)[2][:2])
    if "summary" not in events:
        return {"failure": events.get("failure") or events["exception"]}
    return write_program_file(request, {0: events["summary"]}) | {"cpu_seconds": seconds}


if __name__ == "__main__":
    for module in sys.argv[2:]:
        importlib.import_module(module)
    root = this.request().folder
    for name, changes in json.loads(Path(sys.argv[1]).read_text()).items():
        (root / name / "messages").mkdir(parents=True)
        (root / name / "request.json").write_text(json.dumps(json.loads((root / "request.json").read_text()) | changes))
        request = Request.read(root / name)
        request.file_of(0, "events").touch()
        if (child := os.fork()) == 0:
            become(request)
        request.publish("outcome", wait_for(child, request))
