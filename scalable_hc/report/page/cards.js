// With more segments than this, their typical rows are folded away.
const MOST_OPEN_CARDS = 8;

function stabilityInWords(value) {
  const shown = value.toFixed(2);
  return `${shown >= 0.75 ? "stable" : shown >= 0.5 ? "loose" : "weak"} (${shown})`;
}

function cardHead(segment, largestShare) {
  const facts = [
    `${segment.rows.toLocaleString("en")} ${segment.rows === 1 ? "row" : "rows"}`,
    percent(segment.share) + (DATA.weighted ? " of the weight" : ""),
  ];
  if (segment.stability !== null) facts.push(stabilityInWords(segment.stability));
  const barStyle = `width:${(100 * segment.share) / largestShare}%;background:${segment.colour}`;
  return [
    html("h3", {}, chip(segment), html("span", { class: "name", dir: "auto" }, segment.name ?? ""), html("span", { class: "facts" }, facts.join(" · "))),
    html("span", { class: "bar", style: barStyle }),
  ];
}

function ruleLine({ text, precision, recall, weak }) {
  const figures = html("span", { class: "figures quiet" }, `precision ${percent(precision, 0)}, recall ${percent(recall, 0)}`);
  const warning = weak ? [html("b", { class: "failed" }, "Weak rule:"), " "] : [];
  return html("p", { class: weak ? "rule weak" : "rule" }, warning, html("code", {}, text), " ", figures);
}

function outcomeLine([name, mean, interval, lift]) {
  const figures = [interval === "-" ? [] : `95% interval ${interval}`, lift === "-" ? [] : `lift ${lift}`].flat();
  return html("p", { class: "outcome" }, html("bdi", {}, name), ": ", html("b", {}, mean), " ", html("span", { class: "quiet" }, figures.length ? `(${figures.join(", ")})` : ""));
}

function examplesTable({ columns, examples }) {
  const head = html("tr", {}, columns.map((name) => html("th", {}, breakable(name))));
  const rows = examples.map((row) => html("tr", {}, row.map((value) => exampleCell(value ?? MISSING))));
  return html("div", { class: "scroll" }, html("table", { class: "examples" }, html("thead", {}, head), rows));
}

// Text may wrap between its words. A number has none.
const exampleCell = (value) => html("td", value.includes(" ") ? { class: "words" } : {}, value);

// Where the segment lies in the run's next coarser level, and what it holds of the next finer one.
function kinLines(segment, k) {
  const coarser = Math.max(...DATA.levels.filter((level) => level < k));
  const finer = Math.min(...DATA.levels.filter((level) => level > k));
  const line = (kind, lead, level, isKin) => {
    const kin = DATA.cuts[level] ? segmentsAt(level).filter(isKin) : [];
    const names = kin.flatMap((other) => [" ", chip(other, "kin"), ...(other.name ? [" ", html("span", { dir: "auto" }, other.name)] : [])]);
    return kin.length ? [html("p", { class: `${kind} quiet` }, `At ${level} segments, ${lead}`, names)] : [];
  };
  const isParent = (other) => (DATA.largest ? other.id === segment.parent : holds(other.node, segment.node));
  return [
    ...line("parent", "part of", coarser, isParent),
    ...line("children", "made of", finer, (other) => holds(segment.node, other.node)),
  ];
}

const holds = (above, node) => above === node || (above > node && above >= N_BRANCHES && mergeOf(above).slice(0, 2).some((child) => holds(child, node)));

function figureLinks(segment) {
  const to = (name) => link(`In the ${name}`, () => {
    pickOut(byId(name), segment.id);
    (byId(name).querySelector(`.segment[data-id="${segment.id}"]`) ?? byId(name)).scrollIntoView({ block: "center" });
  });
  return html("p", { class: "links" }, to("tree"), to("map"));
}

function card(segment, k, largestShare) {
  const { rule, keywords, texts, examples } = segment.portrait;
  const parts = [...cardHead(segment, largestShare), html("p", { class: "description" }, segment.description), ...kinLines(segment, k)];
  const described = new Set(segment.description.split(", "));
  const further = keywords.filter((word) => !described.has(word));
  if (further.length) {
    const lead = further.length < keywords.length ? "Also" : "Keywords";
    parts.push(html("p", { class: "keywords quiet" }, `${lead}: ${further.join(", ")}`));
  }
  parts.push(...segment.portrait.outcomes.map(outcomeLine));
  if (rule) parts.push(ruleLine(rule));

  const quotes = texts.map((text) => html("blockquote", { dir: "auto" }, text));
  const folded = [...quotes.slice(1), ...(examples.length ? [examplesTable(segment.portrait)] : [])];
  parts.push(...quotes.slice(0, 1));
  if (folded.length) {
    const title = html("summary", {}, examples.length ? "Typical rows" : "More central texts");
    parts.push(html("details", k <= MOST_OPEN_CARDS ? { open: "" } : {}, title, folded));
  }
  if (!DATA.largest) parts.push(figureLinks(segment));
  return html("article", { class: "card", id: `card-${segment.id}` }, parts);
}

function drawCards(segments, k) {
  const largestShare = Math.max(...segments.map((segment) => segment.share));
  byId("segments").replaceChildren(...segments.map((segment) => card(segment, k, largestShare)));
  byId("rule-note").hidden = !segments.some((segment) => segment.portrait.rule);
  byId("stability-note").hidden = segments.every((segment) => segment.stability === null);
}
