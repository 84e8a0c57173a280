function stepPlot(figures, firstStep, label, format) {
  const points = figures.map((y, index) => ({ x: firstStep + index, y })).filter(({ y }) => y !== null);
  return plot([{ line: points.length > 1, colour: colour(0), points }], { label: "step", format: digits }, { label, format });
}

function measuredRankRow(rank) {
  const { at_rest: atRest, forward, backward, step } = rank.tensor_bytes;
  const { pageable, pinned, locked, nvme } = rank.tier_peak_bytes;
  const sizes = [atRest, forward, backward, step, pageable + pinned + locked, nvme, rank.pending_release_bytes, rank.peak_process_bytes];
  return [rank.ids, ...sizes.map(bytes)];
}

function showSelfCheck(data) {
  const rows = data.checks.map(({ name, passed, error, tolerance }) =>
    [toned(passed ? "good" : "bad", name), error.toExponential(1), tolerance.toExponential(1)]);
  page(data, data.passed ? toned("good", "Passed") : toned("bad", "Failed"), `Self-check of the ${data.backend} backend on ${data.device}`,
    notes("Warnings", data.warnings), section("Checks", "", table(["check", "error", "tolerance"], rows)));
}

function show(data) {
  if (data.checks) return showSelfCheck(data);
  const subject = `${data.model_name} on the ${data.backend} backend`;
  const closing = [notes("Warnings", data.warnings), notes("Assumptions", data.assumptions), folded("Scenario", data.scenario)];
  if (data.failure) {
    const { memory, needed_bytes: needed, available_bytes: available } = data.failure;
    return page(data, toned("bad", "Does not fit"), subject, tiles([`Needs, of ${memory}`, bytes(needed), `${bytes(available)} available`]), closing);
  }
  const [first] = data.ranks;
  const traffic = Object.entries(first.collectives).filter(([, one]) => one.calls > 0);
  const kinds = [...(first.operations ?? [])].sort((a, b) => b.time_s - a.time_s);
  page(data, toned("good", `Trained ${count(data.steps)} steps`), `${subject}, ${data.device}`,
    tiles(["Step", seconds(data.step_time_s), `± ${percent(data.step_time_spread)}`],
      ["Tokens a second", count(data.tokens_per_s_per_gpu), "for each rank"],
      data.routing_skew && ["Routing skew", digits(data.routing_skew), "the busiest expert over the mean"]),
    columns(section("Loss", "", stepPlot(data.loss, 1, "loss", digits)),
      section("Step time", "", stepPlot(data.step_times_s, data.warm_up_steps + 1, "time", seconds))),
    section("Memory", "Tensor bytes in the last step, and the process's peak.",
      table(["rank", "at rest", "forward", "backward", "optimizer", "host", "NVMe", "pending", "process"], data.ranks.map(measuredRankRow))),
    columns(
      traffic.length > 0 && section("Collectives of rank 0", "",
        table(["kind", "calls", "bytes"], traffic.map(([kind, one]) => [spaced(kind), count(one.calls), bytes(one.bytes)]))),
      kinds.length > 0 && section("Operations of rank 0", "",
        table(["kind", "calls", "time"], kinds.map((one) => [spaced(one.kind), count(one.calls), seconds(one.time_s)])))),
    closing);
}
