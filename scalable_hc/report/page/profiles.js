const NUMBERS_AT_FIRST = 20;
const WHOLE_TABLE = profileOf(ROOT);

function stabilityInWords(value) {
  if (value === null) return MISSING;
  const shown = value.toFixed(2);
  return `${shown >= 0.75 ? "stable" : shown >= 0.5 ? "loose" : "weak"} ${shown}`;
}

function drawSegments(segments) {
  const largest = Math.max(...segments.map((segment) => segment.share));
  const measured = segments.some((segment) => segment.stability !== null);
  const head = html("tr", {},
    html("th", { class: "text" }, "Segment"), html("th", {}, "Rows"), html("th", {}, "Share"), html("th", { class: "size" }),
    html("th", {}, measured ? "Stability" : ""), html("th", { class: "text wide" }, "What sets it apart"));
  const rows = segments.map((segment) => html("tr", {},
    html("td", { class: "text" }, chip(segment)),
    html("td", {}, segment.rows.toLocaleString("en")),
    html("td", {}, percent(segment.share)),
    html("td", { class: "text size" }, html("span", { class: "bar", style: `width:${(90 * segment.share) / largest}px;background:${segment.colour}` })),
    html("td", {}, measured ? stabilityInWords(segment.stability) : ""),
    html("td", { class: "text wide" }, segment.description)));
  byId("segments").replaceChildren(head, ...rows);
  byId("stability-note").textContent = measured
    ? "Stability is how much of a segment stays together when the tree is rebuilt on resampled rows, from 0 to 1. A weak segment is a slice of a continuum rather than a group of its own."
    : "Stability was not measured for this cut.";
}

function shade(contrast) {
  const strength = Math.min(1, Math.abs(contrast || 0) / 2) ** 0.8;
  return `background:rgba(${contrast > 0 ? "230,130,20" : "60,140,210"},${(0.8 * strength).toFixed(2)})`;
}

const heatHead = (segments) => html("tr", {},
  html("th", {}), html("th", { class: "all" }, "All rows"),
  segments.map((segment) => html("th", { title: segment.description }, chip(segment), html("small", {}, percent(segment.share)))));

function drawNumbers(segments, showAll) {
  const rows = DATA.numbers.slice(0, showAll ? undefined : NUMBERS_AT_FIRST).map((column) => {
    const cell = (at, attributes) => html("td", attributes,
      amount(column.means[at], column.spread), html("small", {}, amount(column.medians[at], column.spread)));
    return html("tr", {},
      html("th", {}, breakable(column.name), column.feature ? [] : html("small", {}, "not clustered on")),
      cell(WHOLE_TABLE, { class: "all" }),
      segments.map(({ profile }) => cell(profile, { style: shade(column.contrasts[profile]) })));
  });
  byId("numbers").replaceChildren(...(rows.length ? [heatHead(segments), ...rows] : []));
  byId("sideways").hidden = byId("numbers").offsetWidth <= byId("numbers").parentNode.clientWidth;
  byId("all-numbers").hidden = DATA.numbers.length <= NUMBERS_AT_FIRST;
  byId("all-numbers").textContent = showAll ? `Show the first ${NUMBERS_AT_FIRST}` : `Show all ${DATA.numbers.length} columns`;
}

function drawTexts(segments) {
  const holder = byId("texts");
  DATA.texts.forEach((column, at) => {
    const rows = column.values.map(({ value, rest, shares }) => html("tr", {},
      html("th", rest || !value ? { class: "rest" } : {}, value || "empty"),
      html("td", { class: "all" }, percent(shares[WHOLE_TABLE], 0)),
      segments.map(({ profile }) =>
        html("td", { style: shade(shares[profile] === null ? 0 : 4 * (shares[profile] - shares[WHOLE_TABLE])) }, percent(shares[profile], 0)))));
    // The folds are made once, so that they stay as the reader left them.
    const fold = holder.children[at] ||
      holder.appendChild(html("details", at < 3 ? { open: "" } : {}, html("summary", {}, column.name), html("div", { class: "scroll" })));
    fold.lastChild.replaceChildren(html("table", { class: "heat" }, heatHead(segments), rows));
  });
}
