"""Dry runs of trainers that need environments of their own. Each runs if RANKCAST_TORCH_PYTHON has its package."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from fixtures import PYTHON, dry_run, lines_of, tokens_per_gpu, write_model, write_texts

SCRIPTS = Path(__file__).with_name("scripts")


def needs(package):
    search = f"import importlib.metadata; importlib.metadata.version({package!r})"
    is_there = PYTHON and subprocess.run([PYTHON, "-c", search], capture_output=True, check=False).returncode == 0
    return pytest.mark.skipif(not is_there, reason=f"set RANKCAST_TORCH_PYTHON to a Python with {package}")


def record(rankcast, *flags, command):
    """On 8 GPUs. Returns the report, and the role, size and kind of each collective that the job makes."""
    report = dry_run(rankcast, "--gpus", 8, "--program", "job.jsonl", *flags, command=command)
    collectives, groups = set(), {}
    for line in map(json.loads, (rankcast.folder / "job.jsonl").read_text().splitlines()):
        if "role" in line:
            groups[line["group"]] = line["role"], line.get("size") or len(line["ranks"])
        elif "collective" in line:
            collectives.add((*groups[line["group"]], line["collective"]))
    return report, collectives


def recorded_ranks(report):
    return [rank["rank"] for rank in report["recording"]["ranks"]]


@needs("megatron-core")
@pytest.mark.parametrize(
    ("tp", "ep", "expected"), [(2, 1, ("tensor", 2, "all_reduce")), (1, 4, ("expert", 4, "all_to_all"))]
)
def test_megatron_with_a_pipeline(rankcast, tp, ep, expected):
    """Experts and tensor parallelism together need Transformer Engine."""
    report, collectives = record(rankcast, command=["torchrun", SCRIPTS / "megatron_gpt.py", tp, 2, ep])
    assert recorded_ranks(report) == [0, 4]
    assert {expected, ("data", 4 // tp, "reduce_scatter"), ("forward_link", 2, "send")} <= collectives
    assert tokens_per_gpu(report) == 4 * 1024 // (2 * tp)


def record_titan(rankcast, recipe, machine):
    """Its recipes for tests look for a tokenizer and texts in these places."""
    write_model(rankcast.folder / "tests/assets/tokenizer")
    texts = write_texts(rankcast.folder / "tests/assets/c4_test")
    (texts / "train.jsonl").rename(texts / "data.json")
    shutil.copy(SCRIPTS / "titan_recipes.py", rankcast.folder)
    command = ["torchrun", "-m", "torchtitan.train", "--module", "titan_recipes", "--config", recipe]
    return record(rankcast, "--machine", machine, command=command)


@needs("torchtitan")
def test_torchtitan_with_tensor_parallelism_and_a_cuda_graph(rankcast):
    report, collectives = record_titan(rankcast, "tensor", "dgx-a100")  # on Hopper it would import FlashAttention 3
    assert {("tensor", 2, "reduce_scatter"), ("data", 4, "all_gather")} <= collectives
    assert any(line.get("replayed") for line in lines_of(rankcast.folder / "job.jsonl", "kernel"))
    assert tokens_per_gpu(report) == 8 * 2048 // 2


@needs("torchtitan")
def test_torchtitan_with_an_interleaved_pipeline(rankcast):
    report, collectives = record_titan(rankcast, "pipeline", "dgx-a100")
    assert recorded_ranks(report) == [0, 4] and report["time"]["bubble_s"] > 0
    assert {("tensor", 2, "reduce_scatter"), ("forward_link", 2, "send")} <= collectives


@needs("torchtitan")
def test_torchtitan_with_expert_parallelism(rankcast):
    report, collectives = record_titan(rankcast, "experts", "dgx-h100")
    assert ("expert", 4, "all_to_all") in collectives and tokens_per_gpu(report) == 8 * 2048


@needs("llamafactory")
def test_llama_factory(rankcast):
    data = rankcast.folder / "data"
    data.mkdir()
    (data / "dataset_info.json").write_text(json.dumps({"mine": {"file_name": "mine.json"}}))
    (data / "mine.json").write_text(json.dumps([{"instruction": "a", "input": "", "output": " a" * 2000}] * 256))
    job = {
        "model_name_or_path": str(write_model(rankcast.folder / "model")),
        "do_train": True,
        "finetuning_type": "lora",
        "dataset": "mine",
        "template": "alpaca",
        "cutoff_len": 1024,
        "preprocessing_num_workers": 2,
        "dataloader_num_workers": 2,
        "output_dir": "saves",
        "save_steps": 1,
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 2,
        "bf16": True,
    }
    (rankcast.folder / "job.yaml").write_text(json.dumps(job))
    report, collectives = record(rankcast, command=["llamafactory-cli", "train", "job.yaml"])
    assert ("data", 8, "all_reduce") in collectives and tokens_per_gpu(report) == 2 * 1024
    assert not (rankcast.folder / "saves").exists()
