const errorCell = (error, tolerance) =>
  error === null ? "" : toned(Math.abs(error) <= tolerance ? "good" : "bad", signedPercent(error));

// Points on the diagonal are predicted exactly; the two outer lines are the tolerance.
function agreementPlot(figures, format, base, tolerance) {
  const points = figures.filter(({ measured }) => measured > 0).map((one) => ({ x: one.measured, y: one.predicted, tip: one.name }));
  if (points.length === 0) return null;
  const sizes = points.flatMap(({ x, y }) => [x, y]).filter((size) => size > 0);
  const ends = [Math.min(...sizes) / 1.2, Math.max(...sizes) * 1.2];
  const guide = (factor) => ({
    line: true,
    colour: factor === 1 ? "var(--soft)" : "var(--rule)",
    points: ends.map((x) => ({ x, y: x * factor })),
  });
  return plot([...[1 - tolerance, 1 + tolerance, 1].map(guide), { colour: colour(0), points }],
    { label: "measured", format, log: base }, { label: "predicted", format, log: base });
}

const namedFigures = (figures, prefix = "") =>
  Object.entries(figures).map(([name, figure]) => ({ ...figure, name: prefix + spaced(name) }));

function figureTable(heading, figures, formatOf) {
  const row = (one) => [
    one.name, formatOf(one)(one.predicted), formatOf(one)(one.measured), one.error === null ? "" : signedPercent(one.error),
  ];
  return figures.length > 0 && table([heading, "predicted", "measured", "error"], figures.map(row));
}

function scenarioDetails(one, open) {
  const first = one.ranks[0];
  const sizes = first ? namedFigures({ ...first.memory, ...first.counted }).filter((figure) => figure.predicted || figure.measured) : [];
  return html("section", {}, html("details", { open: open ? "" : undefined }, html("summary", {}, one.name),
    columns(
      figureTable("time", [...namedFigures(one.parts_s), ...namedFigures(one.operations_s).slice(0, 10)], () => seconds),
      figureTable(`rank ${first?.rank}`, sizes, (figure) => (figure.name.includes("calls") ? count : bytes)),
    ),
    html("ul", { class: "soft" }, [...one.warnings, ...one.assumptions].map((line) => html("li", {}, line)))));
}

function offloadTiles(benchmark) {
  return benchmark && tiles(
    ["Speed-up from pinned memory", `${digits(benchmark.speed_up)}×`, `predicted ${digits(benchmark.predicted_speed_up)}×`],
    ["Time saved a step", seconds(benchmark.time_saved_s), `predicted ${seconds(benchmark.predicted_time_saved_s)}`]);
}

function show(data) {
  const { scenarios, tolerance } = data;
  const timed = scenarios.filter((one) => one.step_time_s);
  const counted = scenarios.filter((one) => one.memory_exact !== null);
  const peaks = scenarios.flatMap(({ name, ranks }) =>
    ranks.flatMap((rank) => namedFigures({ ...rank.counted, ...rank.memory }, `${name}, rank ${rank.rank}: `)
      .filter((figure) => figure.name.slice(name.length).includes("peak"))));
  const memoryCell = (one) =>
    one.memory_exact === null ? errorCell(one.memory_error, tolerance) : one.memory_exact ? toned("good", "exact") : toned("bad", "differs");
  const timeCells = ({ step_time_s: time, noise }) =>
    time ? [seconds(time.predicted), seconds(time.measured), errorCell(time.error, tolerance), percent(noise)] : ["", "", "", ""];
  const plots = [
    ["Step time", agreementPlot(timed.map((one) => ({ ...one.step_time_s, name: one.name })), seconds, 10, tolerance)],
    ["Peak memory", agreementPlot(peaks, bytes, 2, tolerance)],
  ];
  const heading = data.failure ? toned("bad", `${data.failure.name} does not fit`)
    : data.passed ? toned("good", "Within tolerance") : toned("bad", "Outside tolerance");
  page(data, heading, `Predicted against measured, in ${scenarios.length} scenario${scenarios.length === 1 ? "" : "s"}`,
    tiles(
      timed.length > 0 && ["Median error of step time", percent(data.median_step_time_error), `tolerance ${percent(tolerance)}`],
      timed.length > 0 && ["Median noise", percent(data.median_noise), "of the measurements themselves"],
      counted.length > 0 && ["Bytes exactly as predicted", `${counted.filter((one) => one.memory_exact).length} of ${counted.length}`, "scenarios"]),
    offloadTiles(data.offload_benchmark),
    notes("Warnings", data.warnings),
    notes("Not run", data.not_run.map((job) => `${job.name} ${job.failed ? "failed" : "was skipped"}: ${job.reason}`)),
    columns(plots.map(([title, drawing]) => drawing && section(title, "", drawing))),
    section("Scenarios", "", table(["scenario", "predicted", "measured", "error", "noise", "memory"],
      scenarios.map((one) => [one.name + (one.fake_group ? " (no communication)" : ""), ...timeCells(one), memoryCell(one)]))),
    scenarios.map((one) => scenarioDetails(one, scenarios.length === 1)));
}
