"use strict";
// What every page needs, with or without figures.
// Users' text enters the page only through text nodes, never as markup.
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// In a notebook's frame, a link to "#tree" would load the notebook itself. So links are buttons.
function link(content, action) {
  const button = html("button", { type: "button", class: "link" }, content);
  button.addEventListener("click", action);
  return button;
}

function listContents() {
  const headings = [...document.querySelectorAll("section:not([hidden]) > h2")];
  byId("contents").replaceChildren(...headings.map((heading) => link(heading.textContent, () => heading.scrollIntoView())));
}

const RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const IN_WORD = String.raw`[\p{L}\p{M}\p{N}_\u200c\u200d]`;
const RIGHT_TO_LEFT_WORD = `(?<!${IN_WORD})${IN_WORD}*${RIGHT_TO_LEFT}${IN_WORD}*`;
const RIGHT_TO_LEFT_WORDS = new RegExp(`(${RIGHT_TO_LEFT_WORD}(?:[ -]${RIGHT_TO_LEFT_WORD})*)`, "u");

// An Arabic or Hebrew name would turn the signs and numbers beside it around: x <= -400 into 400- => x.
// Markup isolates it, since control characters would be copied along with a rule.
function isolateRightToLeft() {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    const text = walker.currentNode;
    if (!text.parentElement.closest("script, title, [dir], .isolated") && RIGHT_TO_LEFT_WORDS.test(text.data)) texts.push(text);
  }
  for (const text of texts) {
    const [make, tag] = text.parentElement instanceof SVGElement ? [svg, "tspan"] : [html, "span"];
    const parts = text.data.split(RIGHT_TO_LEFT_WORDS);
    text.replaceWith(...parts.map((part, at) => (at % 2 ? make(tag, { class: "isolated" }, part) : part)));
  }
}

function markWideTables() {
  for (const holder of document.querySelectorAll(".scroll")) {
    holder.classList.toggle("has-more", holder.scrollWidth > holder.clientWidth + 1);
  }
}

document.addEventListener("toggle", markWideTables, true);
addEventListener("resize", markWideTables);
listContents();
isolateRightToLeft();
markWideTables();
