const SEGMENTS_DOWN_PAPER = 30;
const MOST_WRITTEN_HEIGHTS = 12;
const LINE_HEIGHT = 16;
const TIP_HEIGHT = 7;
// The cut needs this much of a segment's stem to be seen crossing it.
const SHORTEST_STEM = 8;

const heightOf = (node) => (node < N_BRANCHES ? 0 : mergeOf(node)[2]);
const HIGHEST = Math.max(0, ...DATA.tree.map((merge) => merge[2]));

// By segment, from top to bottom, the nodes at which the drawing ends.
function tipsBySegment(owner, firstSplit) {
  const blocks = new Map();
  for (const waiting = [ROOT]; waiting.length; ) {
    const node = waiting.pop();
    if (node >= firstSplit) {
      waiting.push(...mergeOf(node).slice(0, 2).sort((a, b) => DATA.shares[a] - DATA.shares[b]));
    } else {
      blocks.set(owner[node], [...(blocks.get(owner[node]) || []), node]);
    }
  }
  return blocks;
}

// Each label gets the lines that it has `room` for, and more if it takes them to read unlike every other.
function distinctLabels(texts, room, width) {
  const all = texts.map((text) => wrapped(text, width));
  const shown = (lines, count) =>
    count < lines.length ? [...lines.slice(0, count - 1), fitted(lines.slice(count - 1).join(""), width)] : lines;
  const counts = [...room];
  for (;;) {
    const labels = all.map((lines, at) => shown(lines, counts[at]));
    const starts = labels.map((lines) => lines.join("").replace(/\u2026$/, ""));
    const isUnclear = (start, at) => counts[at] < all[at].length && texts.some((text, other) => other !== at && text.startsWith(start));
    if (!starts.some(isUnclear)) return labels;
    starts.map(isUnclear).forEach((grows, at) => (counts[at] += grows));
  }
}

function mergeInWords(node) {
  const k = ROOT + 2 - node;
  const [before, after] = [DATA.cuts[k]?.variance_explained, k > 2 ? DATA.cuts[k - 1]?.variance_explained : 0];
  const loss = before == null || after == null ? "" : `, which loses ${percent(Math.max(0, before - after))} of the variance`;
  return `From ${k} to ${k - 1}: a merge of height ${amount(heightOf(node))}${loss}`;
}

function heightAxis(x, bottom) {
  const parts = [svg("text", { x: 0, y: bottom + 32 }, "Merge height (square-root scale)")];
  let lastX = Infinity;
  const fine = [100, 10, 1].flatMap((divisor) => niceTicks(0, HIGHEST / divisor, divisor > 1 ? 2 : 5));
  for (const { value, label } of fine.sort((a, b) => a.value - b.value)) {
    if (lastX - x(value) < 52 || x(value) < 12) continue;
    lastX = x(value);
    parts.push(svg("line", { x1: lastX, x2: lastX, y1: 22, y2: bottom, class: "grid" }));
    parts.push(svg("text", { x: lastX, y: bottom + 14, "text-anchor": "middle" }, label));
  }
  return parts;
}

// After settling or an edit, a merge inside one segment can be higher than one between two others.
// So the line steps aside where it must, to cross each segment's own stem.
function cutLine(stems) {
  const straight = (Math.min(...stems.map((stem) => stem.from)) + Math.max(...stems.map((stem) => stem.to))) / 2;
  const crossing = ({ from, to }) =>
    Math.max(Math.min(from, to) + SHORTEST_STEM / 2, Math.min(Math.max(from, to) - SHORTEST_STEM / 2, straight));
  const start = crossing(stems[0]);
  const steps = stems.map((stem) => `H${crossing(stem)}V${stem.bottom}`).join("");
  return [
    svg("path", { id: "cut-line", d: `M${start},18${steps}`, class: "cut" }),
    svg("text", { x: Math.max(start, 34), y: 13, class: "strong", "text-anchor": "middle" }, `cut at ${stems.length}`),
  ];
}

function drawTree(segments) {
  const k = segments.length;
  // A tall tree is shrunk to fit the paper, so it is drawn wider by as much.
  const width = widthOf(byId("tree")) * (onPaper ? Math.max(1, k / SEGMENTS_DOWN_PAPER) : 1);
  const figuresWidth = 72 + 9 * Math.max(...segments.map((segment) => String(segment.id).length));
  const right = width * (width > 640 ? 0.45 : 0.33);
  // On a square-root scale the top merges leave room for the lower ones.
  const along = linear(0, Math.sqrt(HIGHEST), right, width > 640 ? 44 : 14);
  const x = (height) => along(Math.sqrt(height));
  const owner = segmentOfNode(segments);
  const firstSplit = 2 * N_BRANCHES - Math.min(N_BRANCHES, Math.max(48, 2 * k));
  const blocks = [...tipsBySegment(owner, firstSplit)];
  const room = blocks.map(([, tips]) => Math.max(1, Math.floor((tips.length * TIP_HEIGHT) / LINE_HEIGHT)));
  const labels = distinctLabels(blocks.map(([segment]) => inWords(segment)), room, width - right - figuresWidth - 12);

  const parts = [];
  const place = {};
  const stems = new Map();
  let top = 26;
  blocks.forEach(([segment, tips], at) => {
    const size = Math.max(4 + LINE_HEIGHT * labels[at].length, tips.length * TIP_HEIGHT);
    tips.forEach((node, n) => (place[node] = [right, top + ((n + 0.5) * size) / tips.length]));
    const y = top + (size - LINE_HEIGHT * (labels[at].length - 1)) / 2 + 4.5;
    parts.push(segmentMark(segment,
      svg("rect", { x: right + 3, y: top + 1, width: 9, height: size - 2, rx: 2, fill: segment.colour }),
      svg("text", { x: right + 18, y, class: "strong" }, String(segment.id)),
      svg("text", { x: right + figuresWidth, y, class: "plain share", "text-anchor": "end" }, percent(segment.share)),
      labels[at].map((line, n) => svg("text", { x: right + figuresWidth + 8, y: y + n * LINE_HEIGHT, class: "plain label" }, line))));
    top += size + 3;
    stems.set(segment, { bottom: top - 1.5 });
  });

  for (let node = firstSplit; node <= ROOT; node++) {
    const children = mergeOf(node).slice(0, 2);
    const cutOff = owner[node] ? [] : children.filter((child) => owner[child]);
    let joint = x(heightOf(node));
    for (const from of cutOff.map((child) => place[child][0]).sort((a, b) => b - a)) {
      if (Math.abs(from - joint) < SHORTEST_STEM) joint = from - SHORTEST_STEM;
    }
    for (const child of cutOff) Object.assign(stems.get(owner[child]), { from: place[child][0], to: joint });
    place[node] = [joint, (place[children[0]][1] + place[children[1]][1]) / 2];
    const merge = svg("g", { class: "merge" }, svg("title", {}, mergeInWords(node)), children.map((child) => svg("path", {
      d: `M${place[child]}H${joint}V${place[node][1]}`,
      stroke: owner[child]?.colour ?? UNCUT,
      "stroke-width": 1.2 + 3 * Math.sqrt(DATA.shares[child]),
    })));
    if (!owner[node] && k <= MOST_WRITTEN_HEIGHTS && width > 640) {
      merge.append(svg("text", { x: joint - 5, y: place[node][1] - 5, "text-anchor": "end" }, amount(heightOf(node))));
    }
    parts.push(merge);
  }
  const cut = k > 1 ? cutLine([...stems.values()]) : [];
  byId("tree").replaceChildren(figure(width, top + 38, `The tree, cut into ${k} segments`, heightAxis(x, top), parts, cut));
}
