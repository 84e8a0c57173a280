"""What a release wrote opens whole. The files in 1/ are the unchanged output of 0.1 (commit 9647e25)."""

import json
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).parent / "1"


def assert_holds(new, old, path="scenario"):
    """`new` may have more keys."""
    if not isinstance(old, dict):
        assert new == old, path
        return
    for key, value in old.items():
        assert_holds(new[key], value, f"{path}.{key}")


@pytest.mark.parametrize("name", ["report", "saved_nvme_plan", "saved_fsdp_plan", "saved_megatron_plan"])
def test_a_scenario_is_the_same_job(rankcast, name):
    file = FORMAT_1 / f"{name}.json"
    old = json.loads(file.read_text())
    old = old.get("scenario", old)
    if config := old.get("deepspeed"):
        # Reports no longer repeat what is not read, or the default that stands for no limit.
        config.pop("scheduler", None)
        del config["zero_optimization"]["stage3_model_persistence_threshold"]
    assert_holds(rankcast.json("simulate", file)["scenario"], old)


def test_a_profile_keeps_its_figures(rankcast):
    def figures(profile):
        return {key: value for group in profile["figures"] for key, value in group["values"].items()}

    file = FORMAT_1 / "profile.json"
    old = figures(json.loads(file.read_text()))
    used = rankcast.json("simulate", "--model", "tiny-llama", "--machine", file)["scenario"]["machine"]["gpu"]
    assert old
    assert {key: figures(used)[key] for key in old} == old


def test_a_measurement_is_compared(rankcast):
    file = FORMAT_1 / "measurement.json"
    (compared,) = rankcast.json("validate", "--measured", file, status=(0, 4))["scenarios"]
    assert compared["step_time_s"]["measured"] == json.loads(file.read_text())["step_time_s"]
    assert compared["memory_exact"]
