// The Boxes tab: a person draws boxes around subjects or mends the model's, a picture at a time.

import { ask } from "./answer.js";
import { $, button, classField, counted, fill, make, named, nameIn, thumbnail, withArrowKeys } from "./dom.js";
import { boxView, overlay, shape } from "./drawing.js";
import { followRenames } from "./history.js";
import { offerBack, warn } from "./messages.js";
import { hasFinder, onModelChange, taskOf } from "./server.js";
import { teach } from "./teaching.js";

const LEAST_DRAG = 6; // pixels of the screen; less is a click
const NUDGE = 0.01; // of the picture's side, for an arrow key
const stage = $("#stage");

// Each is a `file` with its `boxes`. Only one that `isChecked` is taught, since what is left
// unboxed is learned as background.
let pictures = [];
let current = null;
let lastLabel = "";

const checked = () => pictures.filter(({ isChecked }) => isChecked);
export const hasBoxes = () => pictures.length > 0;
followRenames(() => pictures.flatMap(({ boxes }) => boxes));

export function addToBoxes(added) {
  home.takeBack(added.map(({ file }) => ({ file, boxes: [] })));
}

const home = {
  takeBack(some) {
    pictures = [...some, ...pictures];
    show(pictures[0]);
    return "under “Boxes”";
  },
  letGo(some) {
    pictures = pictures.filter((each) => !some.includes(each));
    show(pictures.includes(current) ? current : pictures[0]);
  },
};

async function show(picture) {
  current = picture;
  draw();
  if (!picture) return;
  const image = Object.assign(thumbnail(picture.file), { loading: "eager" });
  fill(stage, image);
  try {
    await image.decode();
  } catch {
    if (picture !== current) return;
    warn(`This browser cannot show ${picture.file.name}, so it was left out.`);
    return home.letGo([picture]);
  }
  picture.size = [image.naturalWidth, image.naturalHeight]; // upright, as the server reads it
  if (picture === current) draw();
  if (picture.isChecked || !hasFinder()) return;
  const asking = (picture.asking ??= ask(picture.file));
  const { subjects, error } = await asking;
  if (picture.isChecked || picture.asking !== asking) return;
  if (error) warn(error);
  picture.boxes = (subjects ?? []).map(({ box, label }) => ({ box: [...box], label }));
  picture.isAnswered = true;
  if (picture === current) draw();
}

const isLooking = (picture) => !picture.size || (hasFinder() && !picture.isChecked && !picture.isAnswered);

function draw() {
  $("#boxing").hidden = !current;
  if (!current) return;
  const state = isLooking(current) ? " · Looking…" : "";
  fill($("#boxing h3"), `${pictures.indexOf(current) + 1} of ${pictures.length} · `, named(current.file.name), state);
  fill($("#box-list"), ...current.boxes.map(row));
  $("#box-right").textContent = current.boxes.length ? "All are boxed" : "Nothing is here";
  $("#box-right").disabled = $("#add-box").disabled = isLooking(current);
  drawBoxes();
  drawProgress();
}

function drawProgress() {
  const tile = (picture) => {
    const control = button((picture.thumbnail ??= thumbnail(picture.file)), () => show(picture), picture.isChecked ? "labelled" : "");
    return make("li", {}, Object.assign(control, { title: picture.file.name, ariaCurrent: String(picture === current) }));
  };
  fill($("#boxed"), ...pictures.map(tile));
  const count = checked().length;
  $("#teach-boxes").disabled = !count;
  $("#teach-boxes").textContent = count ? `Teach ${counted(count, "picture")}` : "Teach";
}

function drawBoxes() {
  stage.querySelector("svg")?.remove();
  if (!current.size) return;
  const corners = ({ box }, place) =>
    [0, 2].map((at) => {
      const name = `${at ? "Lower right" : "Upper left"} corner of box ${place + 1}`;
      const properties = { cx: box[at], cy: box[at + 1], r: "0.35em", tabindex: 0, role: "button", "aria-label": name };
      return Object.assign(shape("circle", properties), { corner: { box, at } });
    });
  const numbered = ({ box, label }, place) => boxView({ box, label: `${place + 1} ${label}` });
  stage.append(overlay(current.size, ...current.boxes.map(numbered), ...current.boxes.flatMap(corners)));
}

function row(subject, place) {
  const field = classField({ value: subject.label, placeholder: "Name of the class", ariaLabel: `Class of box ${place + 1}` });
  field.oninput = () => {
    lastLabel = subject.label = field.value.trim().normalize();
    current.isChecked = true;
    drawBoxes();
    drawProgress();
  };
  const remove = () => {
    current.boxes.splice(place, 1);
    current.isChecked = true;
    draw();
    $("#add-box").focus();
  };
  return make("li", { className: "row" }, String(place + 1), field, button("Remove", remove, "quiet"));
}

function add(box) {
  current.boxes.push({ box, label: lastLabel });
  current.isChecked = true;
}

// A corner that is dragged past its opposite takes that one's place.
function moveCorner({ box, at }, point, opposite = box.slice(2 - at, 4 - at)) {
  const [x, y] = point.map((value, axis) => Math.round(Math.max(0, Math.min(value, current.size[axis]))));
  const [left, top] = [Math.min(x, opposite[0]), Math.min(y, opposite[1])];
  box.splice(0, 4, left, top, Math.max(x, opposite[0]), Math.max(y, opposite[1]));
  current.isChecked = true;
  drawBoxes();
}

function nameTheLatest() {
  draw();
  if (!lastLabel) $("#box-list li:last-child input")?.focus();
}

stage.onpointerdown = (start) => {
  if (start.button || isLooking(current)) return;
  start.preventDefault();
  const toPicture = stage.querySelector("svg").getScreenCTM().inverse();
  const pointOf = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toPicture);
    return [x, y].map((value, axis) => Math.round(Math.max(0, Math.min(value, current.size[axis]))));
  };
  let { corner } = start.target;
  const isNew = !corner;
  const opposite = isNew ? pointOf(start) : corner.box.slice(2 - corner.at, 4 - corner.at);
  stage.setPointerCapture(start.pointerId);
  stage.onpointermove = (event) => {
    if (!corner && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < LEAST_DRAG) return;
    if (!corner) add((corner = { box: [...opposite, ...opposite], at: 2 }).box);
    moveCorner(corner, pointOf(event), opposite);
  };
  stage.onlostpointercapture = () => {
    stage.onpointermove = null;
    current.boxes = current.boxes.filter(({ box }) => box[0] < box[2] && box[1] < box[3]);
    if (corner) (isNew ? nameTheLatest : draw)();
  };
};

stage.onkeydown = (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  const { corner, ariaLabel } = event.target;
  if (!step || !corner) return;
  event.preventDefault();
  moveCorner(corner, step.map((sign, axis) => corner.box[corner.at + axis] + sign * Math.ceil(NUDGE * current.size[axis])));
  stage.querySelector(`[aria-label="${ariaLabel}"]`).focus();
  drawProgress();
};

$("#add-box").onclick = () => {
  add([1, 1, 2, 2].map((thirds, at) => Math.round((thirds * current.size[at % 2]) / 3)));
  nameTheLatest();
};

const areNamed = () => [...$("#box-list").querySelectorAll("input")].every(nameIn);

$("#box-right").onclick = () => {
  if (!areNamed()) return;
  current.isChecked = true;
  const next = pictures.find(({ isChecked }) => !isChecked);
  show(next ?? current);
  if (!next) $("#teach-boxes").focus();
};

$("#teach-boxes").onclick = async () => {
  const sent = checked();
  const unnamed = sent.find(({ boxes }) => boxes.some(({ label }) => !label));
  if (unnamed) return show(unnamed).then(areNamed);
  const [task, other] = new Set(sent.flatMap(({ boxes }) => boxes.map(({ label }) => taskOf(label))));
  home.letGo(sent);
  await teach(sent, { task: other === undefined ? task : null }, home);
  const back = sent.filter(({ isDone }) => !isDone);
  if (back.length) home.takeBack(back);
};

$("#clear-boxes").onclick = () => {
  const cleared = pictures;
  home.letGo(cleared);
  offerBack(`Cleared ${counted(cleared.length, "picture")}.`, () => home.takeBack(cleared));
};
withArrowKeys($("#boxed"));

onModelChange(({ classes }) => {
  if (!classes.includes(lastLabel) && !pictures.some(({ boxes }) => boxes.some(({ label }) => label === lastLabel))) lastLabel = "";
  for (const picture of pictures.filter(({ isChecked }) => !isChecked)) {
    Object.assign(picture, { boxes: [], asking: null, isAnswered: false });
  }
  show(current);
});
