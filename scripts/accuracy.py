"""Compare rankcast with published training runs, and fit the few built-in constants that rest on them.

    scripts/accuracy.py fit FOLDER      rewrites the fitted constants in scenarios/, and rebuilds the program
    scripts/accuracy.py report FOLDER   rewrites the tables and the plot of docs/accuracy.md

FOLDER holds a .jsonl file for each source. A line has a `scenario`, and under `measured` any of `fits`, `step_time_s`
and `peak_allocated_gib`, `peak_reserved_gib`, `peak_device_gib`. A run with settings that rankcast lacks is
simulated as the nearest job, without them.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parent.parent
MACHINES = ROOT / "scenarios/machines"
RUNTIME = ROOT / "scenarios/runtimes/torch.json"
SUITES = {"deepspeed": "ZeRO", "fsdp1": "FSDP, DDP", "fsdp2": "FSDP, DDP", "ddp": "FSDP, DDP", "megatron": "Megatron"}
COLOURS = {"ZeRO": "#2563eb", "FSDP, DDP": "#d97706", "Megatron": "#059669", "MoE": "#be185d"}
LEVELS = ("allocated", "reserved", "device")
RUNS_FITTED_OF_A_SOURCE = 24  # so that one large sweep cannot outweigh the others
SUSTAINED = "matmul.16bit.sustained"
FLUSH_PRICE = "driver_us_per_gib"
WITHOUT_LONG_SWEEP = ("b200-sxm",)  # GPUs on which no published microbenchmark ran as long as training does
NEAREST_VALUES = {"flash1": "flash"}
# Reported, but not fitted on: like layouts of the same source, in other releases, ran twice as fast.
DOUBTED_RUNS = {"bridge_summary-0021"}
# Every fit starts from these assumed values, which are also its priors, so that no earlier fit lives on in a new one.
PRIORS = {
    "launch_us": 6,
    "library_launch_us": 16,
    "collective_us": 40,
    "megatron_dispatch_us": 25,
    "shard_hook_us": 60,
    "fsdp_hook_us": 250,
    "overlap.compute_slowdown": 1.15,
}
SUSTAINED_PRIOR = 0.81  # the H100's
MEANINGS = {  # a runtime's constants carry their own
    "overlap.compute_slowdown": "How many times as long a kernel takes beside a collective",
    SUSTAINED: "The matmul rate at the power limit over the rate in a short burst",
}
ORIGIN = "fitted to the step times of the published runs in docs/accuracy.md"


@dataclass
class Run:
    source: str
    doubted: bool
    scenario: Json
    measured: Json
    nearest: bool  # the scenario lacks a setting that matters
    fitted: bool = False

    @property
    def suite(self) -> str:
        framework = self.scenario["framework"]
        return "MoE" if self.scenario.get("ep", 1) > 1 and framework != "deepspeed" else SUITES[framework]

    @property
    def experts_span_nodes(self) -> bool:
        return bool(
            self.scenario.get("ep", 1) > 1 and self.scenario["gpus"] > self.scenario["machine"]["gpus_per_node"]
        )


@dataclass
class Outcome:
    run: Run
    prediction: Json

    @property
    def flushes(self) -> bool:
        return any(rank["allocator_retries"] for rank in self.prediction["ranks"])

    def error(self, figure: str) -> float | None:
        if figure == "time":
            measured, predicted = self.run.measured.get("step_time_s"), self.prediction["step_time_s"]
        else:
            measured = self.run.measured.get(f"peak_{figure}_gib")
            predicted = self.prediction[f"peak_{figure}_bytes"] / 2**30
        return float(predicted / measured - 1) if measured else None


def read_run(source: str, row: Json, schema: Json) -> Run:
    vocabulary = json.dumps(schema)

    def known(value: Any) -> Any:
        return NEAREST_VALUES.get(value, value) if isinstance(value, str) and value not in vocabulary else value

    given = row["scenario"]
    scenario = {key: known(value) for key, value in given.items() if key in schema["properties"]}
    return Run(source, row.get("id") in DOUBTED_RUNS, scenario, row["measured"], nearest=scenario != given)


def read_runs(binary: Path, folder: Path) -> list[Run]:
    schema = json.loads(subprocess.check_output([binary, "schema", "scenario"]))
    return [
        read_run(path.stem, json.loads(line), schema)
        for path in sorted(folder.glob("*.jsonl"))
        for line in path.read_text().splitlines()
    ]


def simulate(binary: Path, run: Run) -> Outcome | None:
    """None where rankcast refuses the job."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(run.scenario, file)
        file.flush()
        done = subprocess.run(
            [binary, "simulate", file.name, "--no-advice", "--json"], capture_output=True, check=False
        )
    if done.returncode == 2:
        return None
    return Outcome(run, json.loads(done.stdout))


def simulate_all(binary: Path, runs: list[Run]) -> list[Outcome]:
    """Also marks the runs that the fit takes."""
    with ThreadPoolExecutor(2) as pool:
        outcomes = [outcome for outcome in pool.map(lambda run: simulate(binary, run), runs) if outcome]
    timed = [o for o in outcomes if "step_time_s" in o.run.measured and not o.run.doubted]
    for outcome in timed:  # so few runs flush that the nearest jobs must help to price it
        outcome.run.fitted = outcome.flushes and outcome.run.suite != "MoE"
    usable = [o.run for o in timed if not o.run.nearest and not o.flushes]
    for source in {run.source for run in usable}:
        of_source = [run for run in usable if run.source == source]
        for run in of_source[:: math.ceil(len(of_source) / RUNS_FITTED_OF_A_SOURCE)]:
            run.fitted = True
    return outcomes


def errors_of(outcomes: list[Outcome], figure: str) -> list[float]:
    return [error for outcome in outcomes if (error := outcome.error(figure)) is not None]


def p90(errors: list[float]) -> float:
    sizes = [abs(error) for error in errors]
    return statistics.quantiles(sizes, n=10, method="inclusive")[-1] if len(sizes) > 1 else sizes[0]


def table(heading: str, groups: dict[str, list[Outcome]]) -> str:
    def median_size(errors: list[float]) -> str:
        return f"{statistics.median(map(abs, errors)):.1%}" if errors else ""

    lines = [
        f"| {heading} | Runs | Fitted on | Nearest | Time: bias | median | p90 | Allocated | Reserved | Device |",
        "|---|" + "--:|" * 9,
    ]
    for name, outcomes in groups.items():
        times = errors_of(outcomes, "time")
        counts = (len(outcomes), sum(o.run.fitted for o in outcomes), sum(o.run.nearest for o in outcomes))
        cells = [name, *map(str, counts)]
        cells += [f"{statistics.median(times):+.1%}", median_size(times), f"{p90(times):.1%}"] if times else [""] * 3
        cells += [median_size(errors_of(outcomes, level)) for level in LEVELS]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def summary(outcomes: list[Outcome], refused: int) -> str:
    as_run = [o for o in outcomes if not o.run.nearest]
    groups = {"**Runs that a scenario can describe**": as_run}
    groups |= {f"of them {suite}": [o for o in as_run if o.run.suite == suite] for suite in COLOURS}
    groups["of them not fitted on"] = [o for o in as_run if not o.run.fitted]
    groups["**Nearest jobs**"] = [o for o in outcomes if o.run.nearest]
    groups["**All**"] = outcomes
    return table("", groups) + (f"\n\nrankcast refuses another {refused} runs." if refused else "")


def fitted_constants() -> str:
    lines = ["| Constant | Value | Meaning | File in `scenarios/` |", "|---|--:|---|---|"]
    for key, constant in json.loads(RUNTIME.read_text())["constants"].items():
        if constant["origin"].startswith("fitted"):
            lines.append(f"| `{key}` | {constant['value']:g} | {constant['meaning']} | `runtimes/{RUNTIME.name}` |")
    for path in sorted(MACHINES.glob("*.json")):
        for origin in json.loads(path.read_text()).get("figures", []):
            if origin["source"] == ORIGIN:
                lines += [
                    f"| `{key}` | {value:g} | {MEANINGS[key]} | `machines/{path.name}` |"
                    for key, value in origin["values"].items()
                ]
    return "\n".join(lines)


def verdicts(outcomes: list[Outcome]) -> str:
    lines = ["| Really | Runs | Fits | Marginal, probably fits | Marginal, probably not | Does not fit | No verdict |"]
    lines.append("|---|" + "--:|" * 6)
    for name, fitted in (("ran", True), ("ran out of memory", False)):
        said = [
            (o.prediction["verdict"], o.prediction["fits"]) for o in outcomes if o.run.measured.get("fits") == fitted
        ]
        kinds = (("fits", True), ("marginal", True), ("marginal", False), ("does_not_fit", False), ("unknown", None))
        lines.append(f"| {name} | {len(said)} | {' | '.join(str(said.count(kind)) for kind in kinds)} |")
    return "\n".join(lines)


def coverage(outcomes: list[Outcome]) -> str:
    def share_within(measured_key: str, range_key: str, unit: float) -> float:
        measured = [(o.run.measured.get(measured_key), o.prediction[range_key]) for o in outcomes]
        within = [low <= value * unit <= high for value, (low, high) in measured if value]
        return within.count(True) / len(within)

    time = share_within("step_time_s", "step_time_range_s", 1)
    memory = share_within("peak_allocated_gib", "peak_allocated_range_bytes", 2**30)
    return f"{time:.0%} of the step times and {memory:.0%} of the allocated peaks"


def plot(outcomes: list[Outcome]) -> str:
    lowest, highest, size, margin = -2, 4, 420, 56

    def along(seconds: float) -> float:
        return (math.log10(seconds) - lowest) / (highest - lowest) * size

    def point(measured: float, predicted: float) -> tuple[float, float]:
        return round(margin + along(measured), 1), round(12 + size - along(predicted), 1)

    def line(start: tuple[float, float], end: tuple[float, float], colour: str) -> str:
        return f'<path d="M{start[0]} {start[1]}L{end[0]} {end[1]}" stroke="{colour}"/>'

    least, most = 10.0**lowest, 10.0**highest
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (10.0**power for power in range(lowest, highest + 1)):
        x, y = point(tick, tick)
        parts += [
            line(point(tick, least), point(tick, most), "#eee"),
            line(point(least, tick), point(most, tick), "#eee"),
        ]
        parts.append(f'<text x="{x}" y="{size + 28}" text-anchor="middle">{tick:g}</text>')
        parts.append(f'<text x="{margin - 6}" y="{y + 4}" text-anchor="end">{tick:g}</text>')
    parts.append(line(point(least, least), point(most, most), "#444"))
    for outcome in outcomes:
        if seconds := outcome.run.measured.get("step_time_s"):
            x, y = point(seconds, outcome.prediction["step_time_s"])
            colour = COLOURS[outcome.run.suite]
            paint = f'fill="none" stroke="{colour}"' if outcome.run.nearest else f'fill="{colour}"'
            parts.append(f'<circle cx="{x}" cy="{y}" r="2.2" opacity=".55" {paint}/>')
    for index, (suite, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{margin + 12}" y="{34 + 18 * index}" fill="{colour}">● {suite}</text>')
    parts.append(f'<text x="{margin + 12}" y="{34 + 18 * len(COLOURS)}">○ only the nearest job</text>')
    parts.append(f'<text x="{margin + size / 2}" y="{size + 48}" text-anchor="middle">measured step, s</text>')
    parts.append(
        f'<text transform="translate(12 {size / 2}) rotate(-90)" text-anchor="middle">predicted step, s</text>'
    )
    body = "\n".join(parts)
    opening = '<svg xmlns="http://www.w3.org/2000/svg" width="500" height="480" style="font:12px sans-serif">'
    return f"{opening}\n{body}\n</svg>\n"


def rewrite_section(name: str, text: str) -> None:
    page = ROOT / "docs/accuracy.md"
    between = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end of {name} -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text + "\n", page.read_text()))


def report(binary: Path, runs: list[Run]) -> None:
    outcomes = simulate_all(binary, runs)
    sources = {
        source: [o for o in outcomes if o.run.source == source] for source in sorted({o.run.source for o in outcomes})
    }
    rewrite_section("summary", summary(outcomes, len(runs) - len(outcomes)))
    described = coverage([outcome for outcome in outcomes if not outcome.run.nearest])
    held = f"The stated ranges hold {described} of the runs that a scenario can describe,"
    held += f"\nand {coverage(outcomes)} of all runs."
    rewrite_section("verdicts", f"{verdicts(outcomes)}\n\n{held}")
    rewrite_section("sources", table("Source", sources))
    rewrite_section("constants", fitted_constants())
    (ROOT / "docs/accuracy.svg").write_text(plot(outcomes))


def fit_ranges(binary: Path, runs: list[Run]) -> None:
    outcomes = simulate_all(binary, [run for run in runs if not run.nearest])

    def width(sample: list[Outcome], figure: str) -> float:
        return p90([max(1 + error, 1 / (1 + error)) - 1 for error in errors_of(sample, figure)])

    usual = width([outcome for outcome in outcomes if not outcome.run.experts_span_nodes], "time")
    experts = width([outcome for outcome in outcomes if outcome.run.experts_span_nodes], "time")
    origin = "fitted to the errors on the published runs in docs/accuracy.md"
    store("time_error", round(usual, 2), origin=origin)
    store("expert_time_error", round(math.sqrt(max(0, experts**2 - usual**2)), 2), origin=origin)
    store("memory_error", round(width(outcomes, "allocated"), 2), origin=origin)


def store(key: str, value: float, machine_profile: str = "gpu.spec.json", origin: str = ORIGIN) -> None:
    value = float(f"{value:.3g}")
    path = MACHINES / machine_profile if "." in key else RUNTIME
    profile = json.loads(path.read_text())
    if "." in key:
        for figures in profile["figures"]:
            figures["values"].pop(key, None)
        profile["figures"] = [figures for figures in profile["figures"] if figures["values"]]
        basis = "measured" if origin == ORIGIN else "assumed"
        profile["figures"].append({"basis": basis, "source": origin, "values": {key: value}})
    else:
        profile["constants"][key].update(value=value, origin=origin)
    path.write_text(json.dumps(profile, indent=2) + "\n")


def tune(binary: Path, runs: list[Run]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        for source in {run.source for run in runs}:
            rows = [
                {"format": 1, "backend": "cuda", "scenario": run.scenario, "step_time_s": run.measured["step_time_s"]}
                for run in runs
                if run.source == source
            ]
            Path(folder, source).write_text(json.dumps(rows))
        files = sorted(Path(folder).iterdir())
        answer: Json = json.loads(subprocess.check_output([binary, "calibrate", "--from-runs", *files, "--json"]))
    return answer


def fit_flush_price(binary: Path, runs: list[Run]) -> float:
    """The price with the least sum of errors. A step's time is linear in it, so that is a weighted median."""

    def over_measured(run: Run, price: float) -> float:
        machine = run.scenario["machine"] | {"runtimes": {"torch": {FLUSH_PRICE: price}}}
        outcome = simulate(binary, replace(run, scenario=run.scenario | {"machine": machine}))
        assert outcome
        return float(outcome.prediction["step_time_s"] / run.measured["step_time_s"])

    probe = 20_000
    starts = [over_measured(run, 1) for run in runs]
    lines = [(start, (over_measured(run, probe) - start) / probe) for run, start in zip(runs, starts, strict=True)]
    exact_prices = [(1 - start) / slope for start, slope in lines if start < 1 and slope > 0]
    return min(exact_prices, key=lambda price: sum(abs(start + slope * price - 1) for start, slope in lines))


def rebuild(binary: Path) -> None:
    """Profiles are compiled in."""
    subprocess.run(["cmake", "--build", binary.parents[1], "--target", "rankcast"], check=True)


def fit(binary: Path, runs: list[Run]) -> None:
    for key, value in PRIORS.items():
        store(key, value, origin="assumed: none of the published runs depends on it")
    for gpu in WITHOUT_LONG_SWEEP:
        store(SUSTAINED, SUSTAINED_PRIOR, f"{gpu}.json")
    rebuild(binary)
    outcomes = [outcome for outcome in simulate_all(binary, runs) if outcome.run.fitted]
    steady = [outcome.run for outcome in outcomes if not outcome.flushes]

    for gpu in WITHOUT_LONG_SWEEP:
        one_node = {"gpu": gpu, "gpus_per_node": 8}  # a machine's own figures are fitted to runs on that machine alone
        tuned = tune(binary, [run for run in steady if run.scenario["machine"] == one_node])["tuned"]
        store(SUSTAINED, next(constant["after"] for constant in tuned if constant["key"] == SUSTAINED), f"{gpu}.json")
    rebuild(binary)
    answer = tune(binary, steady)
    for constant in answer["tuned"]:
        store(constant["key"], constant["after"])
    rebuild(binary)
    store(FLUSH_PRICE, fit_flush_price(binary, [outcome.run for outcome in outcomes if outcome.flushes]))
    rebuild(binary)
    fit_ranges(binary, runs)
    rebuild(binary)

    lines = ["| Source | Runs in the fit | Median error | With the source left out |", "|---|--:|--:|--:|"]
    for file in answer["run_files"]:
        errors = f"{file['median_error']:.1%} | {file['held_out_median_error']:.1%}"
        lines.append(f"| {Path(file['file']).name} | {file['runs']} | {errors} |")
    rewrite_section("held out", "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tasks = {"fit": fit, "report": report}
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, default=ROOT / "build/bin/rankcast")
    arguments = parser.parse_args()
    runs = read_runs(arguments.binary, arguments.folder)
    if not runs:
        parser.error(f"{arguments.folder} holds no .jsonl file")
    tasks[arguments.task](arguments.binary, runs)


if __name__ == "__main__":
    main()
