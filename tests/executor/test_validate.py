"""`rankcast validate` from outside. No test here depends on how fast the machine is."""

import json

import pytest

ANY_TIME = ["--tolerance", "1e8%", "--steps", "3", "--repeats", "1"]


@pytest.fixture
def moe_job(tiny_model):
    model = tiny_model | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    buckets = {"zero_optimization": {"reduce_bucket_size": 1e6}}
    return ["--model", model, "--deepspeed", buckets, "--seq-len", 16, "--gpus", 2, "--ep", 2, "--zero-stage", 2]


def test_predicts_from_the_profile_alone(rankcast, moe_job):
    report = rankcast.json("validate", *moe_job, *ANY_TIME, "--repeats", 2)
    predicted = rankcast.json("simulate", *moe_job, "--runtime", "native", "--machine", "cpu")
    (scenario,) = report["scenarios"]

    assert scenario["step_time_s"]["predicted"] == predicted["step_time_s"]
    assert len(scenario["step_times_s"]) == 4
    assert scenario["memory_exact"]
    assert list(scenario["parts_s"]) == ["forward", "backward", "optimizer"]
    differences = [abs(kind["predicted"] - kind["measured"]) for kind in scenario["operations_s"].values()]
    assert differences == sorted(differences, reverse=True)
    assert any("rankcast calibrate" in warning for warning in report["warnings"])


def test_judges_a_saved_run(rankcast, moe_job):
    run = rankcast.json("run", *moe_job, "--steps", 3)
    predicted = rankcast.json("simulate", *moe_job, "--runtime", "native", "--machine", "cpu")["step_time_s"]
    saved = rankcast.folder / "run.json"

    saved.write_text(json.dumps(run | {"step_time_s": predicted / 1.2}))
    assert "+20.0%" in rankcast("validate", "--measured", saved, "--tolerance", "25%").stdout
    rankcast("validate", "--measured", saved, "--tolerance", "0.15", status=4)
    assert "10%" in rankcast("validate", "--measured", saved, "--tolerance", "15", status=2).stderr

    run["ranks"][1]["tensor_bytes"]["backward"] += 1
    saved.write_text(json.dumps(run))
    assert "rank 1 tensor_bytes.backward" in rankcast("validate", "--measured", saved, *ANY_TIME, status=4).stdout

    saved.write_text(json.dumps(run)[:200])
    assert "run.json" in rankcast("validate", "--measured", saved, status=2).stderr


def test_reads_a_table_and_a_probe(rankcast):
    predicted = rankcast.json("simulate", "--model", "gpt2", "--machine", "h100-sxm", "--gpus", 2)
    seconds, allocated = predicted["step_time_s"], predicted["peak_allocated_bytes"]
    (rankcast.folder / "runs.csv").write_text(
        "name,model,gpus,step_time_ms,peak_allocated_gib,operator\n"
        f"right,gpt2,2,{seconds * 1e3},{allocated / 2**30},first\n"
        f"larger,gpt2,2,,{allocated / 2**29},\n"
    )
    probe = {
        "format": 1,
        "scenario": {"model": "gpt2", "gpus": 2},
        "backend": "cuda",
        "runtime": "torch",
        "step_time_s": 2 * seconds,
        "ranks": [{"ids": [0], "step_times_s": [2 * seconds] * 3, "peak_allocated_bytes": allocated}],
    }
    (rankcast.folder / "probe.json").write_text(json.dumps(probe))

    report = rankcast.json("validate", "--machine", "h100-sxm", "--measured", "runs.csv", "probe.json", status=4)
    right, larger, probed = report["scenarios"]
    assert (right["step_time_s"]["error"], right["memory_error"]) == pytest.approx((0, 0), abs=1e-6)
    assert (larger["step_time_s"], larger["memory_error"]) == (None, pytest.approx(-0.5))
    assert (probed["step_time_s"]["error"], probed["memory_error"]) == pytest.approx((-0.5, 0), abs=1e-6)
    assert any("operator" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("row", "named"), [("gpt2,2,fast", "step_time_s"), ("gpt2,two,1", "runs.csv:2"), ("gpt2,2,", "no measured figure")]
)
def test_names_a_bad_row(rankcast, row, named):
    (rankcast.folder / "runs.csv").write_text(f"model,gpus,step_time_s\n{row}\n")
    assert named in rankcast("validate", "--measured", "runs.csv", status=2).stderr


def test_suite(rankcast):
    report = rankcast.json(
        "validate", "--quick", "--seq-len", 8, "--machine", {"gpu": "cpu", "device.fp32_tflops": 1e-3}, *ANY_TIME
    )
    assert report["judged_by"] == "median"
    assert {scenario["scenario"]["gpus"] for scenario in report["scenarios"]} == {1, 2}
    assert all(scenario["memory_exact"] for scenario in report["scenarios"])


def test_offload_benchmark(rankcast):
    words = ["validate", "--offload-benchmark", "--hidden", 64, "--layers", 2, "--seq-len", 16, *ANY_TIME]
    report = rankcast.json(*words)
    pinned, pageable = report["offload_benchmark"]["arms"]

    assert [each["scenario"]["pin_memory"] for each in report["scenarios"]] == [True, False]
    assert pinned["least_step_time_s"] <= pinned["mean_step_time_s"]
    assert report["offload_benchmark"]["speed_up"] == pytest.approx(
        pageable["mean_step_time_s"] / pinned["mean_step_time_s"]
    )
    assert pinned["peak_device_tensor_bytes"] == pinned["predicted_peak_device_tensor_bytes"]
    assert "PCIe" in rankcast(*words).stdout
