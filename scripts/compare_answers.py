#!/usr/bin/env python3
"""Shows that a refactoring changes no answer: store the answers before it, and check them after each step.

cmake --build build --target rankcast draw_scenarios
build/tests/draw_scenarios | scripts/compare_answers.py store build/answers.jsonl
scripts/compare_answers.py check build/answers.jsonl
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SHOWN_DIFFERENCES = 20


def answer(binary: Path, scenario: Any) -> dict[str, Any]:
    command = [str(binary), "simulate", "/dev/stdin", "--json", "--no-advice"]
    done = subprocess.run(command, input=json.dumps(scenario), capture_output=True, text=True, check=False)
    return {"status": done.returncode, "report": json.loads(done.stdout) if done.stdout else None}


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Keys that only the new answer has are no difference, since programs that read the old one go on working."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "(absent)"), f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, f"{path}[{index}]")
    elif old != new:
        yield f"{path}: {old!s:.150} became {new!s:.150}"


def check(binary: Path, stored: list[dict[str, Any]]) -> int:
    changed = 0
    for line, row in enumerate(stored, 1):
        found = list(differences(row["answer"], answer(binary, row["scenario"])))
        changed += bool(found)
        if found and changed <= SHOWN_DIFFERENCES:
            print(f"line {line}, {len(found)} differences, first {found[0]}")
    print(f"{changed} of {len(stored)} answers changed")
    return 1 if changed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["store", "check"], help="store reads scenarios from standard input")
    parser.add_argument("answers", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("build/bin/rankcast"))
    options = parser.parse_args()
    if options.action == "check":
        return check(options.binary, [json.loads(line) for line in options.answers.read_text().splitlines()])
    rows = [{"scenario": keys, "answer": answer(options.binary, keys)} for keys in map(json.loads, sys.stdin)]
    options.answers.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
