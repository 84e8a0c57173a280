"""A profile reproduces the log that it came from, or says that it does not. The logs are made up."""

import json

import pytest

H100 = "NVIDIA H100 80GB HBM3"


def all_reduce_log(gpu, nodes, per_node, bus_gb_per_s, powers=range(16, 33, 2)):
    """`bus_gb_per_s` may be a function of the size."""
    ranks = nodes * per_node
    factor = 2 * (ranks - 1) / ranks
    lines = ["# nThread 1 nGpus 1 minBytes 8"]
    lines += [f"# Rank {rank} Pid 1 on secret{rank // per_node} device 0 [0x10] {gpu}" for rank in range(ranks)]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    for size in (2**power for power in powers):
        time_us = 20 + size * factor / 1e3 / (bus_gb_per_s(size) if callable(bus_gb_per_s) else bus_gb_per_s)
        result = f"{time_us:.1f} {size / time_us / 1e3:.2f} {factor * size / time_us / 1e3:.2f} 0"
        lines.append(f"{size} {size // 4} float sum -1 {result} {result}")
    return "\n".join([*lines, "# Avg bus bandwidth : 1"])


def profile_of(rankcast, log, *words, status=0):
    (rankcast.folder / "a.log").write_text(log)
    done = rankcast("calibrate", "--import", rankcast.folder / "a.log", *words, "-o", "p.json", status=status)
    return done.stderr if status else json.loads((rankcast.folder / "p.json").read_text())


def simulated_bus_gb_per_s(rankcast, gpus):
    """Of the all-reduces of a job's gradients."""
    words = ("--model", "llama-3.2-1b", "--zero-stage", 0, "--machine", "p.json", "--gpus", gpus)
    rank = rankcast.json("simulate", *words, status=(0, 3))["ranks"][0]
    seconds = next(kind["time_s"] for kind in rank["operations"] if kind["kind"] == "all_reduce")
    return 2 * (gpus - 1) / gpus * rank["collectives"]["all_reduce"]["bytes"] / seconds / 1e9


@pytest.mark.parametrize(
    ("gpu", "nodes", "per_node", "rate"),
    [
        ("NVIDIA GeForce RTX 4090", 1, 4, 24),
        ("NVIDIA GeForce RTX 4090", 1, 8, 4),
        ("NVIDIA A100 80GB PCIe", 1, 2, 200),
        (H100, 2, 4, 90),
        (H100, 4, 8, 11),
    ],
)
def test_a_job_of_the_logs_size_gets_the_logs_rate(rankcast, gpu, nodes, per_node, rate):
    profile = profile_of(rankcast, all_reduce_log(gpu, nodes, per_node, rate))
    assert "doubts" not in profile
    assert "secret" not in json.dumps(profile)
    assert str(rankcast.folder) not in json.dumps(profile)
    assert simulated_bus_gb_per_s(rankcast, nodes * per_node) == pytest.approx(rate, rel=0.1)


def test_what_two_nodes_gain_from_a_tree_is_not_promised_to_many(rankcast):
    base = {"gpu": "h100-sxm", "inter_node_gbps": 1600, "nics": 4}
    profile_of(rankcast, all_reduce_log(H100, 2, 8, 360, range(29, 34)), "--base", base)
    assert 150 < simulated_bus_gb_per_s(rankcast, 128) <= 200


def test_a_log_that_no_curve_follows_leaves_a_doubt(rankcast):
    profile = profile_of(rankcast, all_reduce_log(H100, 1, 8, lambda size: 300 if size < 2**30 else 30))
    assert "does not reproduce the all_reduce on 8 ranks" in profile["doubts"][0]["text"]

    def answer():
        report = rankcast.json("simulate", "--model", "llama-3.2-1b", "--zero-stage", 0, "--machine", "p.json")
        low, high = report["step_time_range_s"]
        return high / low, " ".join(report["warnings"])

    doubted_range, warnings = answer()
    assert "does not reproduce" in warnings
    del profile["doubts"]
    (rankcast.folder / "p.json").write_text(json.dumps(profile))
    assert doubted_range > 1.1 * answer()[0]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (all_reduce_log("NVIDIA GeForce RTX 4090", 1, 4, 300), "as fast as the PCIe links"),
        (all_reduce_log(H100, 4, 1, 5000), "as fast as any network"),
        (all_reduce_log("NVIDIA H800 PCIe", 1, 4, 20), "H800 PCIe: rankcast has no profile"),
        ("m,n,k,time_us\n8192,8192,8192,1.7\n", "as fast as the peak rate"),
    ],
    ids=["pcie", "network", "variant", "milliseconds"],
)
def test_a_log_that_cannot_be_of_this_machine_is_refused(rankcast, log, cause):
    assert cause in profile_of(rankcast, log, status=2)
    assert not (rankcast.folder / "p.json").exists()
