// Elements, numbers and tables. Strings only ever become text nodes, so users' names stay text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip") showsTip(node, () => value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const tipBox = html("div", { id: "tip", hidden: "" });
function showsTip(node, textAt) {
  node.addEventListener("pointermove", (event) => {
    tipBox.textContent = textAt(event) ?? "";
    tipBox.hidden = !tipBox.textContent;
    tipBox.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tipBox.offsetWidth - 20))}px`;
    tipBox.style.top = `${Math.min(event.clientY + 14, innerHeight - tipBox.offsetHeight)}px`;
  });
  node.addEventListener("pointerleave", () => (tipBox.hidden = true));
}

const GIB = 2 ** 30;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const spaced = (name) => name.replaceAll("_", " ");
const digits = (number) => Number(number.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 9 });
const count = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const signedPercent = (share) => (share > 0 ? "+" : "") + percent(share);

// `units` are [size, name], largest first.
function inUnits(units) {
  return (value) => {
    const [size, name] = units.find(([least]) => Math.abs(value) >= least) ?? units.at(-1);
    return value ? `${digits(value / size)} ${name}`.trim() : "0";
  };
}
const bytes = inUnits([[2 ** 40, "TiB"], [GIB, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
const seconds = inUnits([[86400, "days"], [3600, "h"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]]);
const metric = inUnits([[1e15, "P"], [1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""]]);

const colour = (index) => `var(--c${index % 9})`;
const swatch = (fillColour) => html("span", { class: "swatch", style: `background:${fillColour}` });
const legend = (series) =>
  html("div", { class: "legend" }, series.map((one) => html("span", {}, swatch(one.colour), one.name)));
const toned = (tone, text) => html("span", { class: tone }, text);

const section = (title, remark, ...children) =>
  html("section", {}, html("h2", {}, title), remark && html("p", { class: "soft" }, remark), children);
const columns = (...children) => html("div", { class: "columns" }, children);

// Each tile is [label, figure, remark].
const tiles = (...entries) =>
  html("div", { class: "tiles" }, entries.filter(Boolean).map(([label, figure, remark]) =>
    html("div", { class: "tile" }, toned("soft", label), html("b", {}, figure), toned("soft", remark))));

// Columns from the `firstNumber`th on are set right.
function table(headings, rows, firstNumber = 1) {
  const line = (tag, cells) =>
    html("tr", {}, cells.map((cell, index) => html(tag, { class: index >= firstNumber ? "number" : undefined }, cell)));
  return html("div", { class: "scroll" }, html("table", {}, line("th", headings), rows.map((row) => line("td", row))));
}

function notes(title, lines) {
  return lines?.length > 0 && section(title, "", html("ul", {}, lines.map((line) => html("li", {}, line))));
}

function folded(title, value) {
  const details = html("details", {}, html("summary", {}, title), html("pre", {}, JSON.stringify(value, null, 2)));
  return html("section", {}, details);
}

function page(data, heading, subject, ...children) {
  document.title = `rankcast: ${subject}`;
  const header = html("header", {}, html("h1", {}, heading), html("p", { class: "soft" }, subject));
  fill(document.body, {}, [header, children, html("footer", {}, `Made by rankcast ${data.version}`), tipBox]);
}
