// SVG: boxes over a picture, and the plot of the model's history.

import { fill, percent } from "./dom.js";

export function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

// It lies over a picture of this `size`, and is fitted into their frame as the picture is.
export const overlay = ([width, height], ...children) =>
  shape("svg", { class: "overlay", viewBox: `0 0 ${width} ${height}`, "font-size": Math.max(width, height) / 32 }, ...children);

export const boxView = ({ box: [left, top, right, bottom], label, unknown }) =>
  shape(
    "g",
    { class: unknown ? "unknown" : "" },
    shape("rect", { x: left, y: top, width: right - left, height: bottom - top }),
    shape("text", { x: left, y: top, dx: "0.6em", dy: "1.2em" }, unknown ? "Unknown" : label),
  );

export const subjectsView = ({ subjects, size }) => subjects && overlay(size, ...subjects.map(boxView));

export const SERIES = { holdout_accuracy: "held out", pinned_accuracy: "pinned" };

// Null until a series has two figures.
export function plot(revisions) {
  const series = Object.keys(SERIES).map((field) => [field, revisions.filter((each) => each[field] != null)]);
  if (series.every(([, scored]) => scored.length < 2)) return null;
  const lowest = Math.min(...series.flatMap(([field, scored]) => scored.map((each) => each[field])));
  const floor = Math.min(Math.floor(10 * lowest) / 10, 0.9);
  const x = (each) => 42 + (250 * revisions.indexOf(each)) / (revisions.length - 1);
  const y = (accuracy) => 8 + (72 * (1 - accuracy)) / (1 - floor);
  const rule = (accuracy) => [
    shape("line", { x1: 42, x2: 292, y1: y(accuracy), y2: y(accuracy) }),
    shape("text", { x: 34, y: y(accuracy) + 4, "text-anchor": "end" }, percent(accuracy)),
  ];
  const line = ([field, scored]) =>
    shape(
      "g",
      { class: field },
      shape("polyline", { points: scored.map((each) => [x(each), y(each[field])]).join(" ") }),
      ...scored.map((each) => shape("circle", { cx: x(each), cy: y(each[field]), r: 3 })),
    );
  const numbers = revisions.map((each) => shape("text", { x: x(each), y: 98, "text-anchor": "middle" }, String(each.revision)));
  const about = { viewBox: "0 0 300 102", role: "img", "aria-label": "Accuracy by revision, as listed below" };
  return shape("svg", about, ...[1, floor].flatMap(rule), ...numbers, ...series.map(line));
}
