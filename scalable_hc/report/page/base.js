const DATA = JSON.parse(document.getElementById("data").textContent);
const N_BRANCHES = DATA.tree.length + 1;
const ROOT = 2 * N_BRANCHES - 2;
const UNCUT = "var(--uncut)";
const MISSING = "\u2013";
const PAPER_WIDTH = 700;
let onPaper = false;

const mergeOf = (node) => DATA.tree[node - N_BRANCHES];
const colourOf = (place) => `var(--colour-${place})`;
const profileOf = (node) => DATA.profiled.indexOf(node);

// Long column names break between their words, and inside a word only if it is very long.
function breakable(name) {
  const words = name.split(/(?<=[_.])(?!\d)|(?<=[a-z])(?=[A-Z])/).flatMap((word) => word.match(/\S{1,16}|\s+/gu) ?? []);
  return html("span", { dir: "auto" }, words.flatMap((word) => [word, html("wbr", {})]));
}

function segmentsAt(k) {
  const cut = DATA.cuts[k];
  const segments = cut.nodes.map((node, at) => ({
    node,
    id: cut.ids[at],
    name: cut.names[cut.ids[at]] ?? null,
    colour: colourOf(cut.colours[at]),
    stability: cut.stability[cut.ids[at]] ?? null,
    rows: DATA.rows[node],
    share: DATA.shares[node],
    profile: profileOf(node),
    portrait: DATA.portraits[profileOf(node)],
    description: DATA.phrases[cut.descriptions[at]],
  }));
  return segments.sort((a, b) => a.id - b.id);
}

// Each node's segment; undefined above the cut.
function segmentOfNode(segments) {
  const owner = new Array(ROOT + 1);
  for (const segment of segments) owner[segment.node] = segment;
  for (let node = ROOT; node >= N_BRANCHES; node--) {
    if (owner[node]) owner[mergeOf(node)[0]] = owner[mergeOf(node)[1]] = owner[node];
  }
  return owner;
}

const chip = (segment, kind = "chip") =>
  html("span", { class: kind }, html("i", { style: `background:${segment.colour}` }), String(segment.id));

const inWords = (segment) => (segment.name ? `${segment.name}: ${segment.description}` : segment.description);

// A segment's label in a figure. It leads to the segment's card.
function segmentMark(segment, ...parts) {
  const title = svg("title", {}, `Segment ${segment.id}, ${percent(segment.share)}, ${inWords(segment)}`);
  const mark = svg("g", { class: "segment", "data-id": segment.id }, title, ...parts);
  if (!DATA.largest) mark.addEventListener("click", () => byId(`card-${segment.id}`).scrollIntoView());
  return mark;
}

// Fades the other segments of a figure; with no `id`, none.
function pickOut(holder, id = null) {
  for (const part of holder.querySelectorAll("[data-id]")) part.classList.toggle("faded", id !== null && Number(part.dataset.id) !== id);
}

// A share is rounded to neither 0% nor 100% unless it is just that.
function percent(share, digits = 1) {
  if (share === null) return MISSING;
  const least = 10 ** -digits;
  if (share > 1e-12 && share < least / 200) return `<${least}%`;
  if (1 - share > 1e-12 && 1 - share < least / 200) return `>${100 - least}%`;
  return `${(share * 100).toFixed(digits)}%`;
}

const FORMATS = Array.from({ length: 13 }, (_, n) => new Intl.NumberFormat("en", { maximumFractionDigits: n, useGrouping: "min2" }));

// Three digits, or as many more as it takes to tell apart values that differ by `spread`.
function amount(value, spread = Infinity) {
  if (value === null) return MISSING;
  const size = Math.abs(value);
  if (size === 0 || (Number.isFinite(spread) && size < spread * 1e-9)) return "0";
  if (size >= 1e13 || size < 1e-5) return value.toExponential(2);
  const decimals = 2 - Math.floor(Math.log10(Math.min(size, 10 * (spread || size))));
  return FORMATS[Math.max(0, Math.min(12, decimals))].format(value);
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const tickLabel = (value, step) =>
  Math.abs(value) >= 1e4 && Math.abs(value) < Math.min(1e15, 100 * step) ? COMPACT.format(value) : amount(value, step / 10);

function niceTicks(low, high, count) {
  const rough = (high - low || 1) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.min(20, Math.floor(high / step + 1e-9) - first + 1);
  return Array.from({ length }, (_, n) => ({ value: (first + n) * step, label: tickLabel((first + n) * step, step) }));
}

const linear = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

// A browser lays out the paper only after the page has drawn, so there the width is a fixed one.
const widthOf = (element) => (onPaper ? PAPER_WIDTH : element.clientWidth);

// With a viewBox, a figure shrinks to a narrower place rather than being cut off.
const figure = (width, height, label, ...parts) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, ...parts);

const RULER = document.createElement("canvas").getContext("2d");
RULER.font = `13px ${getComputedStyle(document.body).fontFamily}`;

const fits = (text, width) => RULER.measureText(text).width <= width;

// The pieces between which a figure's text can end: single characters, but whole numbers.
const piecesOf = (text) => text.match(/[-<>]?\d(?:[\d.,]{0,18}\d)?(?:e[-+]\d+|%)?|./gsu) ?? [];

// Shortens a figure's text until it is no wider than `width`.
function fitted(text, width) {
  if (fits(text, width)) return text;
  const pieces = piecesOf(text).slice(0, width / 3);
  while (pieces.length && !fits(`${pieces.join("")}\u2026`, width)) pieces.pop();
  return `${pieces.join("")}\u2026`;
}

// Breaks a text into lines that fit: between words, or inside one that is too long.
function wrapped(text, width) {
  const lines = [""];
  for (const word of text.split(/(?<=[ _])/)) {
    for (const piece of fits(word, width) ? [word] : piecesOf(word)) {
      if (lines.at(-1) && !fits((lines.at(-1) + piece).trimEnd(), width)) lines.push("");
      lines[lines.length - 1] += piece;
    }
  }
  return lines;
}
