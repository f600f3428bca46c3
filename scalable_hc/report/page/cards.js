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
    html("h3", {}, chip(segment), html("span", { class: "name" }, segment.name ?? ""), html("span", { class: "facts" }, facts.join(" · "))),
    html("span", { class: "bar", style: barStyle }),
  ];
}

function ruleLine({ text, precision, recall }) {
  const figures = `precision ${percent(precision, 0)}, recall ${percent(recall, 0)}`;
  return html("p", { class: "rule" }, html("code", {}, text), " ", html("span", { class: "quiet" }, figures));
}

function examplesTable({ columns, examples }) {
  const head = html("tr", {}, columns.map((name) => html("th", {}, breakable(name))));
  const rows = examples.map((row) => html("tr", {}, row.map((value) => html("td", {}, value ?? MISSING))));
  return html("table", { class: "examples" }, html("thead", {}, head), rows);
}

function card(segment, largestShare, isOpen) {
  const { rule, keywords, texts, examples } = segment.portrait;
  const parts = [...cardHead(segment, largestShare), html("p", { class: "description" }, segment.description)];
  const described = new Set(segment.description.split(", "));
  const further = keywords.filter((word) => !described.has(word));
  if (further.length) {
    const lead = further.length < keywords.length ? "Also" : "Keywords";
    parts.push(html("p", { class: "keywords quiet" }, `${lead}: ${further.join(", ")}`));
  }
  if (rule) parts.push(ruleLine(rule));

  const quotes = texts.map((text) => html("blockquote", { dir: "auto" }, text));
  const folded = [...quotes.slice(1), ...(examples.length ? [examplesTable(segment.portrait)] : [])];
  parts.push(...quotes.slice(0, 1));
  if (folded.length) {
    const title = html("summary", {}, examples.length ? "Typical rows" : "More central texts");
    parts.push(html("details", isOpen ? { open: "" } : {}, title, folded));
  }
  return html("article", { class: "card" }, parts);
}

function drawCards(segments) {
  const largestShare = Math.max(...segments.map((segment) => segment.share));
  const isOpen = segments.length <= MOST_OPEN_CARDS;
  byId("segments").replaceChildren(...segments.map((segment) => card(segment, largestShare, isOpen)));
  byId("rule-note").hidden = !segments.some((segment) => segment.portrait.rule);
  byId("stability-note").hidden = segments.every((segment) => segment.stability === null);
}
