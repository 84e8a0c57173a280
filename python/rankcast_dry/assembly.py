"""Joins the ranks' programs into one file, in the format of docs/program.md."""

from __future__ import annotations

import itertools
import json
import math
import shlex
import shutil

from rankcast_dry.protocol import Failure, Json, Request


def _program_of_rank(recorded: list[int], gpus: int) -> list[int]:
    """The recorded ranks are one pipeline. Each other rank does as the one in the same place of that."""
    stride = math.gcd(*recorded) or 1
    if recorded != list(range(0, stride * len(recorded), stride)) or gpus % (stride * len(recorded)):
        problem = f"the ranks that send to each other, {recorded}, are not evenly spaced among {gpus}"
        raise Failure("input", problem, "A dry run follows pipelines whose stages have equal numbers of GPUs")
    return [rank // stride % len(recorded) for rank in range(gpus)]


def _name_of(command: list[str]) -> str:
    """Without the script's flags, which may hold secrets, while a report is passed around."""
    scripts = [
        word
        for before, word in itertools.pairwise(command)
        if (before == "-m" or word.endswith((".py", ".sh"))) and "=" not in word
    ]
    return shlex.join(word.rpartition("/")[2] for word in [command[0], *scripts[:1]])


def write_program_file(request: Request, summaries: dict[int, Json]) -> Json:
    """Returns what rankcast reports beside the prediction."""
    first = summaries[0]
    gpus, stages = first["gpus"], len(summaries)

    def sentences(key: str) -> list[str]:
        return list(dict.fromkeys(sentence for summary in summaries.values() for sentence in summary[key]))

    versions = ", ".join(f"{name} {version}" for name, version in first["versions"].items())
    job = {
        "name": _name_of(request.command),
        "settings": f"step {first['step']} of a dry run" + f", {stages} pipeline stages" * (stages > 1),
        "gpus_per_node": request.gpus_per_node if gpus > request.gpus_per_node else 0,
        "compute_dtype": first["compute_dtype"],
        "tokens_per_step": first["tokens"] * gpus // (stages * first["tp"]),
        "assumptions": [f"recorded on a null {request.gpu['name']} with {versions}", *sentences("assumptions")],
        "warnings": sentences("warnings"),
    }
    head = {"format": 1, "kind": "rankcast program", "program_of_rank": _program_of_rank(list(summaries), gpus)}
    with (request.folder / "program.jsonl").open("w") as file:
        print(json.dumps(head | {"recorded": True, **first["runtime"], "job": job}, separators=(",", ":")), file=file)
        for number, (rank, summary) in enumerate(summaries.items()):
            print(json.dumps({"program": number, "rank": rank, "streams": summary["streams"]}), file=file)
            with request.file_of(rank, "program").open() as body:
                shutil.copyfileobj(body, file)
        print('{"end":true}', file=file)
    ranks = [{"rank": rank, **summary["allocator"]} for rank, summary in summaries.items()]
    return {"gpus": gpus, "step": first["step"], "versions": first["versions"], "ranks": ranks}
