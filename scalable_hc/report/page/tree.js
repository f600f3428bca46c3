const SEGMENTS_DOWN_PAPER = 30;

function drawTree(segments) {
  const k = segments.length;
  // A tall tree is shrunk to fit the paper, so it is drawn wider by as much.
  const width = widthOf(byId("tree")) * (onPaper ? Math.max(1, k / SEGMENTS_DOWN_PAPER) : 1);
  const idWidth = 9 * Math.max(...segments.map((segment) => String(segment.id).length));
  const figuresWidth = 72 + idWidth;
  const labelWidth = width > 640 ? width * 0.55 : width * 0.6;
  const right = width - labelWidth;
  const owner = segmentOfNode(segments);
  const firstSplit = 2 * N_BRANCHES - Math.min(N_BRANCHES, Math.max(48, 2 * k));

  // A merge is drawn no lower than those before it, so that the cut is one straight line.
  const height = new Array(ROOT + 1).fill(0);
  for (let node = N_BRANCHES; node <= ROOT; node++) height[node] = Math.max(height[node - 1], mergeOf(node)[2]);
  // On a square-root scale the top merges leave room for the lower ones.
  const along = linear(0, Math.sqrt(height[ROOT]), right, 14);
  const x = (value) => along(Math.sqrt(value));

  const blocks = new Map();
  for (const waiting = [ROOT]; waiting.length; ) {
    const node = waiting.pop();
    if (node >= firstSplit) {
      waiting.push(...mergeOf(node).slice(0, 2).sort((a, b) => DATA.shares[a] - DATA.shares[b]));
    } else {
      blocks.set(owner[node], [...(blocks.get(owner[node]) || []), node]);
    }
  }

  const parts = [];
  const place = {};
  let top = 26;
  for (const [segment, tips] of blocks) {
    const size = Math.max(20, tips.length * 7);
    tips.forEach((node, at) => (place[node] = [right, top + ((at + 0.5) * size) / tips.length]));
    const y = top + size / 2 + 4.5;
    const description = fitted(inWords(segment), labelWidth - figuresWidth - 12);
    parts.push(
      svg("g", { class: "segment" },
        svg("title", {}, `Segment ${segment.id}, ${inWords(segment)}`),
        svg("rect", { x: right + 3, y: top + 1, width: 9, height: size - 2, rx: 2, fill: segment.colour }),
        svg("text", { x: right + 18, y, class: "strong" }, String(segment.id)),
        svg("text", { x: right + figuresWidth, y, class: "plain", "text-anchor": "end" }, percent(segment.share)),
        svg("text", { x: right + figuresWidth + 8, y, class: "plain" }, description)));
    top += size + 3;
  }
  for (let node = firstSplit; node <= ROOT; node++) {
    const children = mergeOf(node).slice(0, 2);
    place[node] = [x(height[node]), (place[children[0]][1] + place[children[1]][1]) / 2];
    for (const child of children) {
      const d = `M${place[child]}H${place[node][0]}V${place[node][1]}`;
      const stroke = owner[child] ? owner[child].colour : UNCUT;
      const line = { d, stroke, fill: "none", "stroke-width": 1.2 + 3 * Math.sqrt(DATA.shares[child]) };
      parts.push(svg("path", line, svg("title", {}, `${percent(DATA.shares[child])} of ${DATA.weighted ? "the weight" : "rows"}`)));
    }
  }

  const axis = [];
  let lastX = Infinity;
  const fine = [100, 10, 1].flatMap((divisor) => niceTicks(0, height[ROOT] / divisor, divisor > 1 ? 2 : 5));
  for (const { value, label } of fine.sort((a, b) => a.value - b.value)) {
    if (lastX - x(value) < 52 || x(value) < 12) continue;
    lastX = x(value);
    axis.push(svg("line", { x1: lastX, x2: lastX, y1: 22, y2: top, class: "grid" }));
    axis.push(svg("text", { x: lastX, y: top + 14, "text-anchor": "middle" }, label));
  }
  axis.push(svg("text", { x: 0, y: top + 32 }, "Merge height (square-root scale)"));
  if (k > 1) {
    const at = (x(height[ROOT + 2 - k]) + x(height[ROOT + 1 - k])) / 2;
    parts.push(svg("line", { id: "cut-line", x1: at, x2: at, y1: 18, y2: top, class: "cut" }));
    parts.push(svg("text", { x: Math.max(at, 30), y: 13, class: "strong", "text-anchor": "middle" }, `cut at ${k}`));
  }
  byId("tree").replaceChildren(figure(width, top + 38, `The tree, cut into ${k} segments`, axis, parts));
}
