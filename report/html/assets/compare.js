function show(data) {
  const { scenarios } = data;
  const rows = scenarios.map((prediction) => ({ label: prediction.label, prediction }));
  const line = (name, cell) => [name, ...scenarios.map(cell)];
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const capacities = new Set(scenarios.map((one) => one.capacity_device_bytes));
  const warnings = new Set(scenarios.flatMap((one) => one.warnings));
  page(data, `${scenarios.length} scenarios side by side`, [...new Set(scenarios.map((one) => one.model_name))].join(", "),
    section("Figures", "", table(["", ...scenarios.map((one) => one.label)], [
      ...data.differences.map(({ key, values }) => [toned("soft", key), ...values.map((value) => toned("soft", text(value)))]),
      line("verdict", verdictOf),
      line("step", (one) => seconds(one.step_time_s)),
      line("its range", timeRange),
      line("tokens/s a GPU", (one) => count(one.tokens_per_s_per_gpu)),
      line("MFU", (one) => percent(one.mfu)),
      line("GPU memory, allocated", (one) => bytes(one.peak_allocated_bytes)),
      line("GPU memory, as in nvidia-smi", (one) => bytes(fullest(one))),
      line("host RAM of a node", (one) => bytes(one.peak_host_bytes)),
    ])),
    section("Memory", "At the peak of a step", memoryBars(rows, capacities.size === 1 ? [...capacities][0] : undefined)),
    section("Time", "What the compute stream does in a step", timeBars(rows)),
    columns(scenarios.map((one) => notes(`${one.label} against ${scenarios[0].label}`, one.causes))),
    notes("Refused", data.refused.map(({ label, reason }) => `${label}: ${reason}`)),
    notes("Warnings", [...warnings]));
}
