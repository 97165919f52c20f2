"use strict";
// User and model text enters the page only through `createElement` and `setText`, never as markup.

// Embeddings, overrides and isolates reorder all the text that follows them.
const BIDI_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;

const getElement = (id) => document.getElementById(id);
const readJson = (id) => JSON.parse(getElement(id).textContent);

function escapeBidiControls(text) {
  return String(text).replace(BIDI_CONTROLS, (control) => `\\u${control.charCodeAt(0).toString(16)}`);
}

function setText(node, text) {
  node.textContent = escapeBidiControls(text);
  return node;
}

function createElement(tag, className = "", text = "") {
  return setText(Object.assign(document.createElement(tag), { className }), text);
}

function createContainer(tag, className, children) {
  const node = createElement(tag, className);
  for (const child of children) node.append(child); // spread arguments have a length limit
  return node;
}

function createSvgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
