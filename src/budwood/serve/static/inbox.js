// The Inbox tab: of many unlabelled pictures, those worth labelling, one at a time and by key.

import { ask } from "./answer.js";
import { $, button, counted, fill, make, named, nameIn, percent, thumbnail, withArrowKeys } from "./dom.js";
import { inTurn } from "./jobs.js";
import { tell, warn } from "./messages.js";
import { onModelChange, server } from "./server.js";
import { partsOf, performOn, teach } from "./teaching.js";

const KEYS = 9;
const panel = $("#labelling");

let waiting = []; // Each is a `file`. A pick also has a `reason`, a `group` and in time a `label`.
let picks = [];
let place = 0;
let choices = [];

const labelled = () => picks.filter(({ label }) => label);
export const hasLabels = () => labelled().length > 0;

export function addToInbox(pictures) {
  waiting = waiting.concat(pictures.map(({ file }) => ({ file })));
  draw();
  if (pictures.length) pickAgain();
}

let isPickWaiting = false;

async function pickAgain() {
  if (isPickWaiting || !$("#count").reportValidity()) return;
  isPickWaiting = true;
  const work = async () => {
    isPickWaiting = false;
    const suggested = await suggest(waiting.filter(({ label }) => !label), Number($("#count").value) || 1);
    // The user may have labelled some, or cleared them all, meanwhile.
    picks = [...labelled(), ...suggested.filter((pick) => !pick.label && waiting.includes(pick))];
    if (!picks.length && waiting.length) tell("The model has learned these pictures, or their like, already.");
    moveTo(labelled().length);
    if (document.activeElement === document.body || $("#inbox .drop").contains(document.activeElement)) panel.focus();
  };
  await inTurn("Picking what to label", work, { isAskedFor: false });
}

async function suggest(pictures, count) {
  if (!server.model.classes.length) return pictures.slice(0, count);
  const parts = partsOf(pictures);
  const ranked = [];
  for (const [number, part] of parts.entries()) {
    const { suggestions, named } = await performOn(part, "suggest", { count: Math.ceil(count / parts.length) });
    for (const [rank, { path, error, reason, group }] of suggestions.entries()) {
      const picture = named.get(path);
      if (error) warn(`${path}: ${error}`);
      if (error) waiting = waiting.filter((each) => each !== picture);
      else ranked.push(Object.assign(picture, { rank, reason, group: group == null ? null : `${number}/${group}` }));
    }
  }
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, count);
}

// The model has no guess worth agreeing with at a picture that it does not know.
const guessAt = ({ answer }) => (answer?.unknown ? null : answer?.label);
const groupOf = (pick) => picks.filter((each) => each !== pick && pick.group && each.group === pick.group && !each.label);

function give(label) {
  const pick = picks[place];
  for (const each of $("#whole-group input").checked ? [pick, ...groupOf(pick)] : [pick]) each.label = label;
  const next = picks.findIndex((each, position) => position > place && !each.label);
  moveTo(next < 0 ? place : next);
  (next < 0 ? $("#teach-picks") : panel).focus();
}

async function moveTo(position) {
  place = Math.max(0, Math.min(position, picks.length - 1));
  $("#whole-group input").checked = false;
  fill($("#labelling figure"), picks.length && thumbnail(picks[place].file));
  draw();
  for (const pick of picks.slice(place, place + 2)) {
    pick.answer = await (pick.asking ??= ask(pick.file, { top: KEYS }));
    if (pick === picks[place]) drawPick(pick);
  }
}

function draw() {
  $("#inbox-count").textContent = waiting.length || "";
  $("#waiting").hidden = !waiting.length;
  $("#waiting h2").textContent = `${counted(waiting.length, "picture")} waiting`;
  panel.hidden = !picks.length;
  fill($("#picks"), ...picks.map(tile));
  const count = labelled().length;
  $("#teach-picks").disabled = !count;
  $("#teach-picks").textContent = count ? `Teach ${counted(count, "picture")}` : "Teach";
  if (picks.length) drawPick(picks[place]);
}

function tile(pick, position) {
  const open = () => {
    moveTo(position);
    panel.focus();
  };
  const control = button((pick.thumbnail ??= thumbnail(pick.file)), open, pick.label ? "labelled" : "");
  control.title = control.ariaLabel = `${pick.file.name}: ${pick.label ?? "no label"}`;
  control.ariaCurrent = String(position === place);
  return make("li", {}, control);
}

function drawPick(pick) {
  const { top = [] } = pick.answer ?? {};
  fill(
    $("#pick-facts"),
    make("h3", {}, `${place + 1} of ${picks.length} · `, named(pick.file.name)),
    make("p", { className: pick.fault ? "error" : "muted" }, pick.fault ?? pick.reason),
  );
  // While every class has a key, each keeps its own. Beyond that, the likeliest get them.
  const given = labelled().map(({ label }) => label);
  const every = [...new Set([...server.model.classes, ...choices.filter((name) => given.includes(name)), ...given])];
  const likeliest = [pick.label, ...top.slice(0, KEYS - 3).map(({ label }) => label), ...given];
  choices = every.length <= KEYS ? every : [...new Set(likeliest.filter(Boolean))].slice(0, KEYS);
  const choice = (name, position) => {
    const score = top.find(({ label }) => label === name)?.score;
    const hint = name === guessAt(pick) && make("kbd", {}, "Enter");
    const share = score != null && make("span", { className: "score" }, percent(score));
    const properties = { onclick: () => give(name), ariaPressed: String(name === pick.label) };
    return make("button", properties, make("kbd", {}, String(position + 1)), named(name), hint, share);
  };
  const hadFocus = $("#choices").contains(document.activeElement);
  fill($("#choices"), ...choices.map(choice));
  if (hadFocus) panel.focus();
  const alike = groupOf(pick).length;
  $("#whole-group").hidden = !alike;
  $("#whole-group span").textContent = `Label the ${counted(alike, "other")} like it too`;
}

panel.onkeydown = (event) => {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (key === "Escape") panel.focus();
  if (target.matches("#other input") || ctrlKey || metaKey || altKey || (key === "Enter" && target !== panel)) return;
  const pick = picks[place];
  const label = key === "Enter" ? guessAt(pick) : choices[key - 1];
  const step = !target.closest("#picks") && { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (label) give(label);
  else if (step) moveTo(place + step);
  else if (key.toLowerCase() === "n") $("#other input").focus();
  else if (key.toLowerCase() === "g") $("#whole-group:not([hidden]) input")?.click();
  else if (key === "Backspace") unlabel(pick);
  else return;
  event.preventDefault();
};

function unlabel(pick) {
  pick.label = null;
  draw();
  panel.focus();
}

$("#other").onsubmit = (event) => {
  event.preventDefault();
  const name = nameIn($("#other input"));
  if (!name) return;
  $("#other input").value = "";
  give(name);
};

$("#teach-picks").onclick = async () => {
  const sent = labelled();
  const without = (pictures) => pictures.filter((each) => !sent.includes(each));
  [waiting, picks] = [without(waiting), without(picks)];
  moveTo(0);
  (picks.length ? panel : $("#fill-inbox")).focus();
  const isDone = await teach(sent);
  const back = sent.filter(({ isDone }) => !isDone);
  for (const pick of back.filter(({ fault }) => fault)) pick.label = null;
  [waiting, picks] = [[...back, ...waiting], [...back, ...picks]];
  if (back.length) moveTo(0);
  if (isDone && waiting.length && !picks.length) pickAgain();
};

$("#clear-inbox").onclick = () => {
  if (hasLabels() && !confirm("Some of these have labels that were not taught. Clear them?")) return;
  [waiting, picks] = [[], []];
  draw();
  $("#fill-inbox").focus();
};
$("#skip").onclick = () => moveTo(place + 1);
$("#pick").onclick = pickAgain;
withArrowKeys($("#picks"));

onModelChange(() => {
  for (const picture of waiting) picture.asking = null;
  moveTo(place);
});
