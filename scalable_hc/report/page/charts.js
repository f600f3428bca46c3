const SCORES = [
  { key: "height", title: "Merge height", format: amount, advice: "What it would cost to have one segment fewer." },
  { key: "silhouette", title: "Silhouette", format: (v) => v.toFixed(2), advice: "How well apart the segments are, up to 1. Higher is better." },
  { key: "variance_explained", title: "Variance explained", format: (v) => percent(v, 0), advice: "It always rises. Look for where it levels off.", top: 1 },
];

const pointsOf = (key) => Object.values(DATA.cuts).filter((cut) => cut[key] != null).map((cut) => [cut.k, cut[key]]);
const valueAt = (points, k) => points.find(([at]) => at === k)?.[1];

// The measure that decided the suggestion comes first. The others are of this run's cuts.
const PANELS = [
  {
    key: "decider",
    title: DATA.decider.measure,
    format: (v) => v.toFixed(DATA.decider.rule === "silhouette" ? 3 : 2),
    advice: `This decided the suggestion. Higher is better${DATA.decider.rule === "error" ? "; of near ties, the fewer segments win" : ""}.`,
    points: DATA.decider.curve.map(({ k, value }) => [k, value]),
    fresh: [],
    ringed: DATA.runnersUp,
  },
  ...SCORES.map((score) => ({ ...score, points: pointsOf(score.key), fresh: pointsOf(`fresh_${score.key}`), ringed: [] })),
  ...DATA.outcomes.map(({ column, by_k, held_out }, at) => ({
    key: `outcome-${at}`,
    title: `Variance of ${column} explained`,
    format: (v) => percent(v, 0),
    advice: `How much the segments say of this outcome, beyond chance${held_out ? ", in rows that did not steer them" : ""}.`,
    points: by_k.filter(({ k, value }) => value !== null && k in DATA.cuts).map(({ k, value }) => [k, value]),
    fresh: [],
    ringed: [],
    top: Math.max(0.1, ...by_k.map(({ value }) => value)),
  })),
].filter((panel) => panel.points.length);

function scoreHeading({ key, title, format, points, fresh }, k) {
  const [own, ofRun] = [valueAt(points, k), valueAt(fresh, k)];
  const heading = html("h3", { id: `score-${key}` }, own === undefined ? title : `${title}: ${format(own)}`);
  const differs = own !== undefined && ofRun !== undefined && format(ofRun) !== format(own);
  return html("div", { class: "heading" }, heading, differs ? html("span", { class: "fresh" }, `a fresh run: about ${format(ofRun)}`) : []);
}

function drawScores(k, chooseK) {
  const places = PANELS.map((panel) =>
    html("div", { id: `chart-${panel.key}` }, scoreHeading(panel, k), html("p", { class: "quiet" }, panel.advice)));
  byId("scores").replaceChildren(...places);
  PANELS.forEach((panel, at) => {
    const width = onPaper ? PAPER_WIDTH / 2 : places[at].clientWidth;
    places[at].lastChild.before(scoreChart(panel, k, width, chooseK));
  });
}

function scoreChart({ key, title, format, points, fresh, ringed, top }, k, width, chooseK) {
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const values = [...points, ...fresh].map(([, value]) => value);
  const [low, high] = [Math.min(0, ...values), top ?? Math.max(0, ...values)];
  const x = linear(first, last, 52, width - 12);
  const y = linear(low, high, 132, 22);
  const parts = niceTicks(low, high, 4).flatMap(({ value, label }) => [
    svg("line", { x1: 46, x2: width, y1: y(value), y2: y(value), class: "grid" }),
    svg("text", { x: 42, y: y(value) + 4, "text-anchor": "end" }, top ? format(value) : label),
  ]);
  for (const { value } of niceTicks(first, last, 6)) {
    if (Number.isInteger(value)) parts.push(svg("text", { x: x(value), y: 149, "text-anchor": "middle" }, String(value)));
  }
  parts.push(svg("text", { x: (width + 40) / 2, y: 165, "text-anchor": "middle" }, "segments"));
  const suggested = valueAt(points, DATA.suggested);
  if (suggested !== undefined) {
    const at = x(DATA.suggested);
    const label = key === "decider" ? `${DATA.suggested} has ${format(suggested)}` : "suggested";
    parts.push(svg("line", { x1: at, x2: at, y1: 15, y2: 134, stroke: UNCUT, "stroke-dasharray": "2 3" }));
    parts.push(svg("text", { x: Math.min(at, width - 46), y: 11, "text-anchor": "middle" }, label));
  }
  for (const [series, name] of [[fresh, "fresh"], [points, "own"]]) {
    const dots = series.map(([at, value]) => {
      const isChosen = name === "own" && at === k;
      const isRinged = ringed.includes(at) && !isChosen;
      const dot = { cx: x(at), cy: y(value), r: isChosen ? 5.5 : isRinged ? 4 : 2, class: isRinged ? "ringed" : "" };
      return svg("circle", dot, svg("title", {}, `${at}: ${format(value)}`));
    });
    parts.push(svg("g", { class: name }, svg("polyline", { points: series.map(([at, value]) => `${x(at)},${y(value)}`).join(" ") }), dots));
  }
  const chart = figure(width, 170, `${title} by the number of segments`, parts);
  chart.addEventListener("click", (event) => {
    const position = event.clientX - chart.getBoundingClientRect().left;
    chooseK(Math.round(linear(52, width - 12, first, last)(position)));
  });
  return chart;
}

// A few far rows must not squeeze the rest into a corner, so they are drawn at the edge.
function mapAxis({ values, knee }, from, to) {
  const warp = knee ? (value) => Math.asinh(value / knee) : (value) => value;
  const sorted = Float64Array.from(values).sort();
  const tail = Math.floor(sorted.length / 200);
  const margin = (warp(sorted.at(-1 - tail)) - warp(sorted[tail])) / 2 || Infinity;
  const low = Math.max(warp(sorted[0]), warp(sorted[tail]) - margin);
  const high = Math.min(warp(sorted.at(-1)), warp(sorted.at(-1 - tail)) + margin);
  const scale = linear(low, high, from, to);
  const powers = Array.from({ length: 12 }, (_, n) => 10 ** (Math.round(Math.log10(knee)) + n))
    .flatMap((power) => ((high - low) * 110 < Math.abs(to - from) ? [power, 3 * power] : [power]));
  const ticks = knee
    ? [0, ...powers, ...powers.map((p) => -p)].map((value) => ({ value, label: tickLabel(value, Math.abs(value)) }))
    : niceTicks(low, high, Math.max(5, Math.abs(to - from) / 90));
  return {
    place: (value) => scale(Math.max(low, Math.min(high, warp(value)))),
    ticks: ticks.filter(({ value }) => warp(value) >= low && warp(value) <= high),
  };
}

const medianOf = (values) => Float64Array.from(values).sort()[values.length >> 1];

function drawMap(segments) {
  const [across, up] = DATA.map.axes;
  const width = widthOf(byId("map"));
  const height = up.title ? Math.max(340, Math.min(560, width * 0.6)) : 260;
  const left = up.title ? 72 : 16;
  const x = mapAxis(across, left + 8, width - 20);
  const y = mapAxis(up, height - 52, 16);
  const parts = x.ticks.flatMap(({ value, label }) => [
    svg("line", { x1: x.place(value), x2: x.place(value), y1: 4, y2: height - 42, class: "grid" }),
    svg("text", { x: x.place(value), y: height - 27, "text-anchor": "middle" }, label),
  ]);
  for (const { value, label } of up.title ? y.ticks : []) {
    parts.push(svg("line", { x1: left, x2: width, y1: y.place(value), y2: y.place(value), class: "grid" }));
    parts.push(svg("text", { x: left - 5, y: y.place(value) + 4, "text-anchor": "end" }, label));
  }
  const title = { class: "plain", "text-anchor": "middle" };
  parts.push(svg("text", { ...title, x: width / 2, y: height - 6 }, fitted(across.title, width)));
  parts.push(svg("text", { ...title, transform: `translate(13 ${height / 2}) rotate(-90)` }, fitted(up.title, height)));

  const owner = segmentOfNode(segments);
  const dots = new Map(segments.map((segment) => [segment, []]));
  DATA.map.branches.forEach((branch, row) => dots.get(owner[branch]).push([x.place(across.values[row]), y.place(up.values[row])]));
  const clouds = [];
  const labels = [];
  const taken = [];
  const r = segments.length * 30 > width ? 7.5 : 11.5;
  for (const [segment, points] of [...dots].sort((a, b) => b[1].length - a[1].length)) {
    if (!points.length) continue;
    const d = points.map(([px, py]) => `M${px.toFixed(1)},${py.toFixed(1)}h0`).join("");
    const size = DATA.map.branches.length < 200 ? 9 : width > 640 ? 5 : 3.5;
    clouds.push(svg("path", { d, class: "cloud", "data-id": segment.id, stroke: segment.colour, "stroke-width": size }));
    const [cx, cy] = clearSpot([0, 1].map((side) => medianOf(points.map((point) => point[side]))), taken, 2 * r + 1);
    const label = segmentMark(segment,
      svg("circle", { cx, cy, r, fill: "var(--paper)", stroke: segment.colour, "stroke-width": r / 4.6 }),
      svg("text", { x: cx, y: cy + 0.4 * r, class: "strong", style: `font-size:${1.15 * r}px`, "text-anchor": "middle" }, String(segment.id)));
    label.addEventListener("pointerenter", () => pickOut(byId("map"), segment.id));
    label.addEventListener("pointerleave", () => pickOut(byId("map")));
    labels.push(label);
  }
  byId("map").replaceChildren(figure(width, height, "Sampled rows, coloured by segment", parts, clouds, labels));
}

// Spirals outwards to the first spot where a label hides no other.
function clearSpot([x, y], taken, room) {
  let spot = [x, y];
  for (let step = 1; step < 80 && taken.some(([tx, ty]) => Math.hypot(tx - spot[0], ty - spot[1]) < room); step++) {
    spot = [x + 6 * Math.sqrt(step) * Math.cos(2.4 * step), y + 6 * Math.sqrt(step) * Math.sin(2.4 * step)];
  }
  taken.push(spot);
  return spot;
}
