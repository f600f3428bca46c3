const slider = byId("k");
const offered = Object.keys(DATA.cuts).map(Number);
let showAllNumbers = false;
let drawnWidth = 0;

function draw() {
  const k = Number(slider.value);
  const segments = segmentsAt(k);
  byId("k-value").textContent = k;
  byId("reset").disabled = k === DATA.k;
  byId("command-lead").textContent = DATA.levels.includes(k)
    ? "This run is cut here. To write such a cut of the published tree:"
    : "This cut is a preview. To write its labels from the published tree:";
  byId("command").textContent = `${DATA.command} ${k} --no-publish`;
  drawSegments(segments);
  drawNumbers(segments, showAllNumbers);
  drawTexts(segments);
  drawTree(segments);
  drawScores(k, chooseK);
  drawMap(segments);
  drawnWidth = document.body.clientWidth;
}

function chooseK(k) {
  slider.value = k;
  draw();
}

Object.assign(slider, { min: offered[0], max: offered.at(-1) });
slider.addEventListener("input", draw);
byId("reset").addEventListener("click", () => chooseK(DATA.k));
byId("all-numbers").addEventListener("click", () => {
  showAllNumbers = !showAllNumbers;
  draw();
});
addEventListener("resize", () => document.body.clientWidth !== drawnWidth && draw());
chooseK(DATA.k);
