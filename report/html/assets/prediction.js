// Parts of a `simulate` document, which other commands' documents hold too.

const CATEGORIES = [
  ["weights", 0], ["gathered_weights", 5], ["master_weights", 6], ["optimizer_state", 7], ["gradients", 2],
  ["buckets", 8], ["activations", 1], ["logits", 4], ["temporaries", 3],
].map(([key, index]) => ({ key, name: spaced(key), colour: colour(index) }));
const TIME_PARTS = [["compute", 0], ["exposed_communication", 4], ["exposed_offload", 2], ["idle", 3]].map(
  ([key, index]) => ({ key: `${key}_s`, name: spaced(key), colour: colour(index) }));
const MOMENTS = { setup: "set-up", forward: "forward pass", backward: "backward pass", step: "optimizer step" };

// Without the allocator's cache, which grows into whatever is free.
const fullest = (prediction) => prediction.needed_device_bytes;
const timeRange = (prediction) => prediction.step_time_range_s.map(seconds).join(" to ");
const verdictOf = (prediction) => {
  if (prediction.verdict === "unknown") return toned("caution", "No verdict");
  if (prediction.verdict === "marginal") return toned("caution", `Marginal: probably ${prediction.fits ? "fits" : "does not fit"}`);
  return prediction.fits ? toned("good", "Fits") : toned("bad", "Does not fit");
};

// rows: {label, prediction}, where a prediction is a document or an entry of its `ranks`.
function memoryBars(rows, capacity) {
  const overhead = { name: "cache, context and NCCL", colour: "var(--rule)" };
  const bar = ({ label, prediction }) => {
    const values = CATEGORIES.map(({ key }) => prediction.peak.bytes_by_category[key]);
    return { label, values: [...values, prediction.phases.steady_step.device_bytes - sum(values)] };
  };
  return stackedBars(rows.map(bar), [...CATEGORIES, overhead], bytes, capacity);
}

function timeBars(rows) {
  const bar = ({ label, prediction }) => ({ label, values: TIME_PARTS.map(({ key }) => prediction.time[key]) });
  return stackedBars(rows.map(bar), TIME_PARTS, seconds);
}

function predictionTiles(prediction) {
  const rate = prediction.tokens_per_s_per_gpu;
  return tiles(
    ["GPU memory needed", bytes(fullest(prediction)), `of ${bytes(prediction.capacity_device_bytes)}`],
    ["Step", seconds(prediction.step_time_s), prediction.failure ? "if it fitted" : timeRange(prediction)],
    rate && ["Tokens/s a GPU", count(rate), `${metric(rate * prediction.gpus)} in all`],
    prediction.mfu && ["MFU", percent(prediction.mfu), "of the dense peak"],
    "priced_by_bytes" in prediction && ["Priced by bytes alone", percent(prediction.priced_by_bytes), "of kernel time"],
    ["Host RAM a node", bytes(prediction.peak_host_bytes), `of ${bytes(prediction.capacity_host_bytes)}`],
  );
}

function trialsSection(title, remark, trials) {
  const row = (trial) => [
    [html("code", {}, trial.flags), trial.note && toned("soft", ` ${trial.note}`),
      Object.values(trial.where).map((line) => html("div", {}, toned("soft", line)))],
    toned({ true: "good", false: "bad", null: "caution" }[trial.fits], bytes(trial.needed_device_bytes)), bytes(trial.peak_host_bytes), seconds(trial.step_time_s),
  ];
  return trials?.length > 0 && section(title, remark, table(["change", "GPU memory needed", "host RAM", "step"], trials.map(row)));
}

const adviceSections = (advice) => [
  trialsSection(
    advice?.remedies.some(({ fits }) => fits === null) ? "The smallest changes that the nearest job needs" : "The smallest changes that fit",
    "Each was simulated.", advice?.remedies),
  trialsSection("What will not help", "", advice?.futile),
];
