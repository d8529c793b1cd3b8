// Photos with their boxes. Names only ever enter the page as text nodes.
"use strict";
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const VERDICTS = { right: "#4d4", wrong: "#f66", missed: "#fd3" };
const MARKS = { right: "✓ ", wrong: "✗ ", missed: "missed: ", accepted: "✓ " };

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function place(element, [x0, y0, x1, y1], { width, height }) {
  const share = (pixels, side) => `${(100 * pixels) / side}%`;
  Object.assign(element.style, { left: share(x0, width), top: share(y0, height) });
  if (x1 !== undefined) {
    Object.assign(element.style, { width: share(x1 - x0, width), height: share(y1 - y0, height) });
  }
  return element;
}

function heatmap({ rows, columns, levels, box }, photo) {
  const canvas = make("canvas", { className: "heat", width: columns, height: rows });
  const pixels = new ImageData(columns, rows);
  [...atob(levels)].forEach((letter, cell) => {
    const level = letter.charCodeAt(0);
    pixels.data.set([255, 255 - level, 0, 0.55 * level], 4 * cell);
  });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return place(canvas, box, photo);
}

const title = ({ name, score, state }) =>
  (MARKS[state] ?? "") + name + (score === undefined ? "" : ` ${score.toFixed(2)}`);

// `items` come best first. The best is on top, and every label is above every box.
function frame(photo, items) {
  const image = make("img", { src: photo.copy, alt: photo.file, loading: "lazy" });
  const element = make("div", { className: "frame" }, image);
  element.style.aspectRatio = `${photo.width} / ${photo.height}`;
  items.forEach((item, index) => {
    const box = place(make("div", { className: `box ${item.state ?? ""}` }), item.box, photo);
    const label = make("button", { className: `label ${item.state ?? ""}`, title: title(item) }, title(item));
    const hue = (data.classes.indexOf(item.name) * 137.5 + 95) % 360;
    [box, place(label, item.box.slice(0, 2), photo)].forEach((part, layer) => {
      part.dataset.index = index;
      part.style.zIndex = (layer + 1) * items.length - index;
      part.style.setProperty("--colour", VERDICTS[item.state] ?? `hsl(${hue} 90% 62%)`);
    });
    element.append(box, label);
  });
  return element;
}

// Move each label into its frame and off the better ones, so that it opens its own box.
function spreadLabels(root) {
  const labels = [...root.querySelectorAll(".label")];
  labels.forEach((label) => { label.style.translate = ""; });
  const placed = new Map();
  const moves = labels.map((label) => {
    const own = label.getBoundingClientRect();
    const bounds = label.parentNode.getBoundingClientRect();
    const taken = placed.get(label.parentNode) ?? placed.set(label.parentNode, []).get(label.parentNode);
    const x = Math.min(own.left, bounds.right - own.width);
    const fits = (y) => y >= bounds.top - 1 && y + own.height <= bounds.bottom + 1 &&
      !taken.some(([left, top, right]) => x < right && x + own.width > left && Math.abs(y - top) < own.height);
    const tries = Array.from({ length: 80 }, (_, n) => own.top + (n % 2 ? -n - 1 : n) * own.height / 4);
    const y = tries.find(fits);
    if (y !== undefined) taken.push([x, y, x + own.width]);
    return y === undefined ? null : `${x - own.left}px ${y - own.top}px`;
  });
  // A label with no room shows once its photo is enlarged.
  labels.forEach((label, n) => Object.assign(label.style,
    { translate: moves[n] ?? "", visibility: moves[n] ? "" : "hidden" }));
}
