const slider = byId("k");
const offered = Object.keys(DATA.cuts).map(Number);
let showAllNumbers = false;
let drawnWidth = 0;

function showCommand(k) {
  const isUnderMinShare = DATA.cuts[k].underMinShare;
  const isOwn = DATA.levels.includes(k);
  let lead = "This cut is a preview. To write its labels:";
  if (isOwn) lead = "This run is cut here. To write that cut again:";
  if (isOwn && k !== DATA.levels[0]) lead = `This run is cut here too, in the column segment_k${k}. To write its levels again:`;
  if (isUnderMinShare) lead = "This cut is a preview, with a segment under cut.min_share. To write its labels all the same:";
  const ks = isOwn ? DATA.levels.join(",") : k;
  byId("command-lead").textContent = lead;
  byId("command").textContent = `${DATA.command} ${ks}${isUnderMinShare ? " --set cut.min_share=0" : ""} --no-publish`;
}

// All that depends on the page's width. The cards do not, so their folds stay as the reader left them.
function drawFigures() {
  const k = Number(slider.value);
  const segments = segmentsAt(k);
  drawTree(segments);
  drawScores(k, chooseK);
  drawInfluence(k);
  drawNumbers(segments, showAllNumbers);
  drawTotals(segments);
  drawTexts(segments);
  drawMap(segments);
  isolateRightToLeft();
  markWideTables();
  drawnWidth = document.body.clientWidth;
}

function draw() {
  const k = Number(slider.value);
  byId("k-value").textContent = k;
  byId("reset").disabled = k === DATA.k;
  showCommand(k);
  if (!DATA.largest) drawCards(segmentsAt(k), k);
  drawFigures();
}

// The cards and the tree grow with k. The section that the reader is looking at stays in place.
function chooseK(k) {
  const sections = [...document.querySelectorAll("main section")];
  const anchor = sections.find((section) => section.getBoundingClientRect().bottom > innerHeight / 2);
  const top = anchor?.getBoundingClientRect().top;
  slider.value = k;
  draw();
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function drawFor(paper) {
  onPaper = paper;
  drawFigures();
}

Object.assign(slider, { min: offered[0], max: offered.at(-1) });
slider.addEventListener("input", () => chooseK(slider.value));
byId("reset").addEventListener("click", () => chooseK(DATA.k));
byId("all-numbers").addEventListener("click", () => {
  showAllNumbers = !showAllNumbers;
  drawFigures();
});
for (const button of document.querySelectorAll("#levels button")) button.addEventListener("click", () => chooseK(button.value));
document.addEventListener("click", () => pickOut(document), true);
addEventListener("resize", () => document.body.clientWidth !== drawnWidth && drawFigures());
addEventListener("beforeprint", () => drawFor(true));
addEventListener("afterprint", () => drawFor(false));
if (DATA.largest) drawCards(DATA.largest.map((segment) => ({ ...segment, colour: colourOf(segment.colour) })), DATA.levels[0]);
slider.value = DATA.k;
draw();
