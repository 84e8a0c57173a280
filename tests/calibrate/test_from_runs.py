"""calibrate --from-runs, on runs made up by the simulator with known constants."""

import json

import pytest

JOB = ("--model", "qwen2.5-0.5b", "--gpus", "1", "--framework", "ddp")
SLOW_MACHINE = """{"gpu": "a100-sxm-80gb", "matmul.16bit.sustained": 0.7,
                   "runtimes": {"torch": {"launch_us": 20, "library_launch_us": 50}}}"""


def step_seconds(rankcast, machine, seq_len):
    return rankcast.json("simulate", *machine, *JOB, "--seq-len", str(seq_len))["step_time_s"]


def test_a_trial_sharpens_the_prediction_of_other_sizes(rankcast, tmp_path):
    truth, runs, tuned = tmp_path / "truth.json", tmp_path / "runs.csv", tmp_path / "tuned.json"
    truth.write_text(f'{{"machine": {SLOW_MACHINE}}}')
    rows = [f"qwen2.5-0.5b,1,ddp,{size},{step_seconds(rankcast, [truth], size)}" for size in (64, 128, 8192, 16384)]
    runs.write_text("\n".join(["model,gpus,framework,seq_len,step_time_s", *rows]))

    report = rankcast.json("calibrate", "--from-runs", runs, "--base", "a100-sxm-80gb", "-o", tuned)

    assert "fsdp_hook_us" not in [constant["key"] for constant in report["tuned"]]
    for size in (256, 12288):
        real = step_seconds(rankcast, [truth], size)
        assert abs(step_seconds(rankcast, ["--machine", "a100-sxm-80gb"], size) / real - 1) > 0.08
        assert abs(step_seconds(rankcast, ["--machine", tuned], size) / real - 1) < 0.04


def test_a_profile_is_not_fitted_to_runs_of_two_machines(rankcast, tmp_path):
    runs = tmp_path / "runs.csv"
    runs.write_text("model,machine,step_time_s\ngpt2,h100-sxm,0.1\ngpt2,a40,0.3\n")
    done = rankcast("calibrate", "--from-runs", runs, "-o", tmp_path / "tuned.json", status=2)
    assert "--base" in done.stderr
    assert not (tmp_path / "tuned.json").exists()


def zero3_seconds(rankcast, machine, gpus):
    words = ("--model", "llama-3.1-8b", "--zero-stage", 3, "--seq-len", 4096, "--gpus", gpus)
    return rankcast.json("simulate", "--machine", machine, *words)["step_time_s"]


def fit_zero3_runs(rankcast, runs, status=0):
    rows = [f"llama-3.1-8b,3,4096,{gpus},{seconds}" for gpus, seconds in runs]
    (rankcast.folder / "runs.csv").write_text("\n".join(["model,zero_stage,seq_len,gpus,step_time_s", *rows]))
    return rankcast("calibrate", "--from-runs", "runs.csv", "--base", "dgx-h100", "-o", "p.json", status=status)


SLOW_NETWORK = {"gpu": "dgx-h100", "inter_node_gbps": 200}


@pytest.mark.parametrize(("sizes", "doubted"), [((8, 32), False), ((32,), True)])
def test_a_slow_network_is_found_and_one_run_leaves_a_doubt(rankcast, sizes, doubted):
    fit_zero3_runs(rankcast, [(gpus, zero3_seconds(rankcast, SLOW_NETWORK, gpus)) for gpus in sizes])
    for gpus in (8, 64):
        real = zero3_seconds(rankcast, SLOW_NETWORK, gpus)
        assert zero3_seconds(rankcast, "p.json", gpus) == pytest.approx(real, rel=0.03)
    assert ("doubts" in json.loads((rankcast.folder / "p.json").read_text())) == doubted


@pytest.mark.parametrize(
    ("gpus", "factors", "cause"),
    [
        (8, [0.5], "limit of real machines"),
        (8, [1000], "limit of real machines"),
        (8, [2, 0.7], "the fit misses"),
        (32, [1.6], "do not tell whether"),
    ],
)
def test_a_fit_that_cannot_be_trusted_is_not_written(rankcast, gpus, factors, cause):
    seconds = zero3_seconds(rankcast, "dgx-h100", gpus)
    assert cause in fit_zero3_runs(rankcast, [(gpus, factor * seconds) for factor in factors], status=2).stderr
    assert not (rankcast.folder / "p.json").exists()


def test_a_column_that_may_hold_a_setting_is_refused(rankcast):
    (rankcast.folder / "runs.csv").write_text("model,notes,sequence_length,step_time_s\ngpt2,first try,512,0.1\n")
    assert "sequence_length" in rankcast("calibrate", "--from-runs", "runs.csv", "-o", "p.json", status=2).stderr
    assert not (rankcast.folder / "p.json").exists()


def test_cells_without_a_value_are_not_measured(rankcast):
    rows = ["a;gpt2;1.024;n/a;19.612", "b;gpt2;N/A;0,209;-", "c;gpt2;512;#N/A;None"]
    (rankcast.folder / "runs.csv").write_text("\n".join(["name;model;seq_len;step_time_s;tokens_per_s_per_gpu", *rows]))
    report = rankcast.json("validate", "--measured", "runs.csv", status=(0, 4))
    measured = [run["step_time_s"]["measured"] for run in report["scenarios"]]
    assert measured == pytest.approx([1024 / 19612, 0.209])
