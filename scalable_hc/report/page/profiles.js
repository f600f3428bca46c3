const NUMBERS_AT_FIRST = 20;
const ROWS_UNDER_A_HEADING = 10;
const SEGMENTS_ACROSS_PAPER = 7;
// A smaller share of missing values is not worth a line.
const NOTABLE_MISSING = 0.05;
const WHOLE_TABLE = profileOf(ROOT);

function shade(contrast) {
  const strength = Math.min(1, Math.abs(contrast || 0) / 2) ** 0.8;
  return { style: `background:color-mix(in srgb, var(${contrast > 0 ? "--high" : "--low"}) ${Math.round(80 * strength)}%, transparent)` };
}

function inGroups(items, size) {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, n) => items.slice(n * size, (n + 1) * size));
}

function heatHead(segments) {
  const heads = segments.map((segment) => html("th", { title: segment.description },
    segment.name ? html("small", { class: "name", dir: "auto" }, segment.name) : [],
    chip(segment),
    html("small", {}, percent(segment.share))));
  return html("tr", { class: "head" }, html("th", {}), html("th", { class: "all" }, "All rows"), heads);
}

// Each row has a `label` cell, and gives the `content` and `contrast` for a place in DATA.profiled.
// On a screen the heading comes again every few rows. On paper, a wide table is split into several.
function heatTables(segments, rows) {
  if (!rows.length) return [];
  return inGroups(segments, onPaper ? SEGMENTS_ACROSS_PAPER : segments.length).map((some) => {
    const lines = rows.map((row) => html("tr", {},
      row.label(),
      html("td", { class: "all" }, row.content(WHOLE_TABLE)),
      some.map((segment) => html("td", shade(row.contrast(segment)), row.content(segment.profile)))));
    const repeats = !onPaper && lines.length > 1.5 * ROWS_UNDER_A_HEADING;
    const bodies = inGroups(lines, repeats ? ROWS_UNDER_A_HEADING : lines.length)
      .map((group, at) => html("tbody", {}, at ? heatHead(some) : [], group));
    return html("table", { class: "heat" }, html("thead", {}, heatHead(some)), bodies);
  });
}

function numberCell(column, profile) {
  const missing = column.missing?.[profile] ?? 0;
  return [
    amount(column.means[profile], column.spread),
    html("small", {}, amount(column.medians[profile], column.spread)),
    ...(missing >= NOTABLE_MISSING ? [html("small", { class: "rest" }, `${percent(missing, 0)} missing`)] : []),
  ];
}

function drawNumbers(segments, showAll) {
  const rows = DATA.numbers.slice(0, showAll ? undefined : NUMBERS_AT_FIRST).map((column) => ({
    label: () => html("th", {}, breakable(column.name), column.feature ? [] : html("small", {}, "not clustered on")),
    content: (profile) => numberCell(column, profile),
    contrast: (segment) => column.contrasts[segment.profile],
  }));
  byId("numbers").replaceChildren(...heatTables(segments, rows));
  byId("all-numbers").hidden = DATA.numbers.length <= NUMBERS_AT_FIRST;
  byId("all-numbers").textContent = showAll ? `Show the first ${NUMBERS_AT_FIRST}` : `Show all ${DATA.numbers.length} columns`;
}

function drawTotals(segments) {
  const rows = DATA.totals.map(({ name, shares }) => ({
    label: () => html("th", {}, breakable(name)),
    content: (profile) => percent(shares[profile], 0),
    contrast: (segment) => 4 * (shares[segment.profile] - segment.share),
  }));
  byId("totals").replaceChildren(...heatTables(segments, rows));
}

function drawTexts(segments) {
  const holder = byId("texts");
  DATA.texts.forEach((column, at) => {
    const rows = column.values.map(({ value, rest, shares }) => ({
      label: () => html("th", rest || !value ? { class: "rest" } : {}, value || "empty"),
      content: (profile) => percent(shares[profile], 0),
      contrast: ({ profile }) => (shares[profile] === null ? 0 : 4 * (shares[profile] - shares[WHOLE_TABLE])),
    }));
    // The folds are made once, so that they stay as the reader left them.
    if (!holder.children[at]) {
      holder.append(html("details", at < 3 ? { open: "" } : {}, html("summary", {}, column.name), html("div", { class: "scroll" })));
    }
    holder.children[at].lastChild.replaceChildren(...heatTables(segments, rows));
  });
}

function drawInfluence(k) {
  const shares = DATA.cuts[k].influence.map(([feature, share]) => [DATA.phrases[feature], share]);
  const rest = 1 - shares.reduce((sum, [, share]) => sum + share, 0);
  if (k > 1 && rest > 0.001) shares.push(["all other columns", rest]);
  const largest = Math.max(...shares.map(([, share]) => share)) || 1;
  byId("influence").replaceChildren(...shares.map(([name, share]) => html("tr", {},
    html("td", { class: "text name" }, breakable(name)),
    html("td", {}, percent(share, 0)),
    html("td", { class: "text" }, html("span", { class: "bar", style: `width:${(100 * share) / largest}%` })))));
}
