const shareCell = (share) => (share === null ? "" : percent(share));

// Rates against size. Shapes of one size differ, so the fit is drawn at each measured shape and not as a line.
function curveSection(fit, { unit, rows }) {
  const size = unit === "B" ? bytes : metric;
  const series = (name, column, index) => ({
    name,
    colour: colour(index),
    hollow: column === 2,
    points: rows.map((row) => ({ x: row[0], y: row[0] / row[column], tip: `${name}: ${seconds(row[column])}` })),
  });
  const quality = fit.median_error === null ? "" : `; median error ${percent(fit.median_error)} on sizes left out`;
  return section(fit.curve, `${count(fit.samples)} samples${quality}`,
    plot([series("measured", 1, 0), series("fitted", 2, 1)],
      { label: unit === "B" ? "bytes" : `${unit}s`, format: size, log: unit === "B" ? 2 : 10 },
      { label: `${unit}/s`, format: metric }));
}

function show(data) {
  const { profile, fits } = data;
  const figures = Object.entries(data.figures);
  page(data, `Machine profile “${profile.name}”`, [profile.base && `Rests on ${profile.base}`, data.file && `saved as ${data.file}`].filter(Boolean).join(", "),
    notes("Warnings", data.warnings),
    fits.length > 0 && section("Fits", "Errors are those of sizes that were left out of the fit.",
      table(["curve", "samples", "median error", "p90 error", "noise"],
        fits.map((fit) => [fit.curve, count(fit.samples), ...[fit.median_error, fit.p90_error, fit.noise].map(shareCell)]))),
    columns(fits.map((fit) => data.points?.[fit.curve] && curveSection(fit, data.points[fit.curve]))),
    figures.length > 0 && section("Figures that needed no fit", "", table(["figure", "value"], figures.map(([key, value]) => [key, digits(value)]))),
    folded("The profile", profile));
}
