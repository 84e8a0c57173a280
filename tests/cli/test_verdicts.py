"""The headline says only what is known, and names what is tight."""

import json
import re

import pytest

ONE_CARD = ["--gpus", "1", "--machine", "rtx-4090"]


def write_job(rankcast, **keys):
    (rankcast.folder / "job.json").write_text(json.dumps({"gradient_checkpointing": True} | keys))
    return "job.json"


def headline(done):
    return " ".join(done.stdout.split("\n\n")[0].split())


def test_a_setting_that_could_turn_the_verdict_gives_none(rankcast):
    job = write_job(rankcast, base_model="llama-3.1-8b", optimizer="adagrad")
    text = headline(rankcast("simulate", job, *ONE_CARD, status=5))
    assert text.startswith("NO VERDICT optimizer = adagrad is not modelled")
    assert "nearest job" in text
    answer = rankcast.json("simulate", job, *ONE_CARD, status=5)
    assert (answer["verdict"], answer["fits"]) == ("unknown", None)
    assert [each["setting"] for each in answer["undecided_by"]] == ["optimizer = adagrad"]


@pytest.mark.parametrize(
    ("model", "keys", "verdict"),
    [
        ("llama-3.1-8b", {"lora_target_modules": ["q_proj", "lm_head"]}, "unknown"),
        ("llama-3.1-70b", {"lora_target_modules": ["q_proj", "lm_head"]}, "does_not_fit"),
        ("llama-3.1-8b", {"layer_offloading": True}, "fits"),
        ("llama-3.1-70b", {"layer_offloading": True}, "unknown"),
        ("llama-3.1-8b", {"torch_compile": True, "sequence_len": 65536}, "unknown"),
        ("llama-3.1-70b", {"torch_compile": True}, "does_not_fit"),
        ("llama-3.2-1b", {"use_cache": True}, "fits"),
        ("llama-3.2-1b", {"use_cache": True, "gradient_checkpointing": False}, "unknown"),
    ],
)
def test_a_verdict_stands_where_the_setting_cannot_turn_it(rankcast, model, keys, verdict):
    job = write_job(rankcast, base_model=model, adapter="lora", lora_r=8, **keys)
    status = {"fits": 0, "does_not_fit": 3, "unknown": 5}[verdict]
    assert rankcast.json("simulate", job, *ONE_CARD, "--no-advice", status=status)["verdict"] == verdict


def test_a_small_effect_widens_the_ranges(rankcast):
    def widths(config):
        answer = rankcast.json("simulate", "--model", "llama-3.2-1b", "--deepspeed", config)
        return [high / low for low, high in (answer["step_time_range_s"], answer["peak_allocated_range_bytes"])]

    plain, timed, sparse = (widths({key: True}) for key in ("dump_state", "wall_clock_breakdown", "sparse_gradients"))
    assert timed[0] > plain[0]
    assert timed[1] == pytest.approx(plain[1])
    assert sparse[1] > plain[1]


def test_a_vision_tower_that_is_not_modelled_needs_room(rankcast):
    tower = {"hidden_size": 1152, "num_hidden_layers": 27}
    model = {
        "model_type": "ovis2",
        "text_config": {"model_type": "qwen2", "num_hidden_layers": 8},
        "vision_config": tower,
    }
    words = ["simulate", "--model", model, "--zero-stage", "3"]
    roomy = rankcast.json(*words)
    assert any("vision tower" in warning for warning in roomy["warnings"])
    tight = {"gpu": "dgx-h100", "gpu_memory_gib": roomy["needed_device_bytes"] / 2**30 + 1.5}
    assert rankcast.json(*words, "--machine", tight, "--allocator", "expandable_segments", status=5)["fits"] is None


def test_the_headline_gives_the_need_without_the_cache(rankcast):
    words = ["simulate", "--model", "llama-3.1-8b", "--zero-stage", "3", "--seq-len", "4k"]
    answer = rankcast.json(*words)
    assert answer["peak_allocated_bytes"] < answer["needed_device_bytes"] < answer["peak_device_bytes"]
    assert f"FITS {answer['needed_device_bytes'] / 2**30:.1f} of 79.1 GiB needed" in headline(rankcast(*words))


def test_the_headline_names_the_store_that_is_tight(rankcast):
    words = ["simulate", "--model", "llama-3.2-1b", "--offload-optimizer", "cpu"]
    needed = rankcast.json(*words)["peak_host_bytes"] / 2**30
    machine = ["--machine", {"gpu": "dgx-h100", "host_memory_gib": needed + 1}]
    assert rankcast.json(*words, *machine)["tightest"] == "host"
    text = headline(rankcast(*words, *machine))
    assert text.startswith(f"MARGINAL probably fits: {needed:.1f} of {needed + 1:.1f} GiB of a node's host RAM")


def test_a_cpu_stays_below_its_peak(rankcast):
    assert rankcast.json("simulate", "--model", "llama-3.2-1b", "--machine", "cpu", "--gpus", "1", status=3)["mfu"] < 1


def test_the_answer_names_nodes_and_network(rankcast):
    launch = {"distributed_type": "DEEPSPEED", "num_processes": 8, "deepspeed_config": {"zero_stage": 3}}
    words = ["simulate", "--model", "llama-3.1-8b", "--machine", "aws-p4de", "--accelerate", "job.json"]
    write_job(rankcast, **launch, num_machines=1)
    one_node = rankcast.json(*words)["step_time_s"]
    write_job(rankcast, **launch, num_machines=4)
    assert re.search(r"\(4 nodes of 2, \d+ Gbit/s each\)", headline(rankcast(*words)))
    four_nodes = rankcast.json(*words)["step_time_s"]
    assert four_nodes > 1.5 * one_node
    pairs = ["--machine", {"gpu": "aws-p4de", "gpus_per_node": 2}]
    assert rankcast.json(*words, *pairs)["step_time_s"] == four_nodes
