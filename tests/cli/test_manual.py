"""The commands of the manual and of --help run and end as stated, and generated passages are current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STATUS_OF_HEADLINE = {
    "FITS": 0,
    "MARGINAL  probably fits": 0,
    "MARGINAL  probably does not fit": 3,
    "DOES NOT FIT": 3,
    "NO VERDICT": 5,
}
# These are NOT run to their end. Each is started without its launcher and without the worker or the Python that it
# needs, and must get as far as to miss that, which is after all its flags and files have been read.
NEEDS = {
    "mpirun -n 16 rankcast run job.yaml --backend cuda --json": "a cluster",
    "rankcast validate --offload-benchmark --hidden 2048 --layers 12 --backend cuda": "a GPU",
    "rankcast validate --runtime torch --machine machine.json": "PyTorch and minutes",
    "rankcast calibrate --runtime torch --quick -o machine.json": "PyTorch and a minute",
    "srun -N 2 --ntasks-per-node 8 --gpus-per-node 8 rankcast calibrate --runtime torch -o cluster.json": "a cluster",
    "rankcast dry-run --machine dgx-h100 --gpus 64 -- torchrun train.py": "PyTorch and a script",
    "rankcast dry-run --program job.jsonl -- deepspeed --num_gpus 8 train.py": "PyTorch and a script",
    "rankcast dry-run job.yaml -- python train.py": "PyTorch and a script",
}


def console_commands(page):
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text().replace("\\\n", ""), re.DOTALL | re.MULTILINE)
    return [line[2:] for block in blocks for line in block.splitlines() if line.startswith("$ ")]


def run_in_shell(rankcast, command, **variables):
    environment = os.environ | variables | {"PATH": f"{rankcast.path.parent}:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=rankcast.folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def stated_status(output):
    """Of a report of `simulate`."""
    (status,) = [status for headline, status in STATUS_OF_HEADLINE.items() if output.startswith(headline)]
    return status


def check_runs(rankcast, command):
    done = run_in_shell(rankcast, command)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    if command.startswith("rankcast simulate") and "--json" not in command:
        assert done.returncode == stated_status(done.stdout), command


def check_parses(rankcast, command):
    command = command[command.index("rankcast ") :]
    if "--runtime torch" in command:
        done, missed = run_in_shell(rankcast, f"{command} --python ./absent"), "--python = ./absent"
    else:
        done = run_in_shell(rankcast, command, RANKCAST_WORKERS=str(rankcast.folder))
        missed = "null-cuda.so is not in" if "dry-run" in command else "--backend = cuda"
    assert (done.returncode, missed in done.stderr) == (2, True), f"{command}\n{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if console_commands(page)], ids=lambda page: page.name)
def test_documented_commands_run(rankcast, page):
    for command in console_commands(page):
        (check_parses if command in NEEDS else check_runs)(rankcast, command)


def test_examples_in_help(rankcast):
    (rankcast.folder / "job.yaml").write_text("model: tiny-llama\n")
    job = rankcast.json("simulate", "--model", "tiny-llama")
    (rankcast.folder / "runs.csv").write_text(f"model,step_time_s\ntiny-llama,{1.12 * job['step_time_s']}\n")
    met = set()
    for name in rankcast("completion", "--line", "rankcast ").stdout.split():
        examples = re.findall(r"^  # .*\n  (.*)", rankcast(name, "--help").stdout, re.MULTILINE)
        assert examples, name
        for example in examples:
            (rankcast.folder / "machine.json").unlink(missing_ok=True)
            if "--machine machine.json" in example:
                (rankcast.folder / "machine.json").write_text('{"format": 1, "base": "cpu", "figures": []}')
            (check_parses if example in NEEDS else check_runs)(rankcast, example)
        met.update(examples)
    assert set(NEEDS) <= met.union(*map(console_commands, PAGES))


def test_stated_verdicts_have_their_exit_status(rankcast):
    text = "".join(page.read_text() for page in PAGES)
    reports = re.findall(r"^```text\n\$ (rankcast simulate .*)\n(.*)", text, re.MULTILINE)
    assert reports
    for command, headline in reports:
        assert run_in_shell(rankcast, command).returncode == stated_status(headline), command


def test_generated_passages_are_current(rankcast):
    command = [sys.executable, ROOT / "scripts/update_docs.py", "--check", "--program", rankcast.path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_worked_example_is_part_of_its_program(rankcast):
    page = (ROOT / "docs/architecture.md").read_text()
    assert run_in_shell(rankcast, re.search(r"^rankcast .*--program job.jsonl$", page, re.MULTILINE)[0]).returncode == 0
    lines = [json.loads(line) for line in (rankcast.folder / "job.jsonl").read_text().splitlines()]
    names = {line["buffer"]: line["name"] for line in lines if "buffer" in line}

    def row_of(line):
        key, value = next(iter(line.items()))
        if key in ("kernel", "collective"):
            return line.get("stream", "compute"), value, names[[each for each in line["operands"] if each][-1][0]]
        return line.get("stream", "compute"), key, names[value] if key in ("allocate", "release") else ""

    rows = re.findall(r"^\| `(gather|compute)` \| `(\w+)` \| ([\w ]*?) ?\|", page, re.MULTILINE)
    remaining = map(row_of, lines)
    assert len(rows) == 15
    assert [row for row in rows if row not in remaining] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
