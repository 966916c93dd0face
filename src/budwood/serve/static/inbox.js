// The Inbox tab: of many unlabelled pictures, those worth labelling, one at a time and by key.

import { ask } from "./answer.js";
import { $, button, counted, fill, make, named, nameIn, percent, thumbnail, withArrowKeys } from "./dom.js";
import { followRenames } from "./history.js";
import { announce, gotWorse, inTurn } from "./jobs.js";
import { inform, offerBack, tell, warn } from "./messages.js";
import { onModelChange, server, taskOf } from "./server.js";
import { partsOf, performOn, teach } from "./teaching.js";
import { openView } from "./views.js";

const KEYS = 9;
const LIKELIEST = 3;
const panel = $("#labelling");

let waiting = []; // Each is a `file`. A pick also has a `reason`, a `group` and in time a `label`.
let picks = [];
let place = 0;
let keys = []; // Each digit keeps its `label` for as long as any pictures wait.

const labelled = () => picks.filter(({ label }) => label);
export const hasWaiting = () => waiting.length > 0;
followRenames(() => [...waiting, ...keys]);

export function addToInbox(pictures) {
  if (!waiting.length) keys = [];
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
    assignKeys();
    moveTo(labelled().length);
    if (!document.activeElement.matches("#other input, dialog *")) panel.focus();
  };
  await inTurn("Picking what to label", work, { isAskedFor: false });
}

async function suggest(pictures, count) {
  if (!server.model.classes.length) return pictures.slice(0, count);
  const parts = partsOf(pictures);
  const ranked = [];
  for (const [number, part] of parts.entries()) {
    const { suggestions, named } = await performOn(part, "suggest", { count: Math.ceil(count / parts.length) });
    for (const [rank, { path, error, reason, group, label: guess }] of suggestions.entries()) {
      const picture = named.get(path);
      if (error) warn(`${path}: ${error}`);
      if (error) waiting = waiting.filter((each) => each !== picture);
      else ranked.push(Object.assign(picture, { rank, reason, guess, group: group == null ? null : `${number}/${group}` }));
    }
  }
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, count);
}

// If the classes outnumber the digits, those go to the commonest guesses, then to labels as given.
function assignKeys() {
  const guesses = [...Map.groupBy(picks.filter(({ guess }) => guess), ({ guess }) => guess)];
  const commonest = guesses.sort((a, b) => b[1].length - a[1].length).map(([guess]) => guess);
  for (const label of server.model.classes.length <= KEYS ? server.model.classes : commonest) assignKey(label);
}

function assignKey(label) {
  if (keys.length < KEYS && !keys.some((key) => key.label === label)) keys.push({ label });
}

// The model has no guess worth agreeing with at a picture that it does not know.
const guessAt = ({ answer }) => (answer?.unknown ? null : answer?.label);
const groupOf = (pick) => picks.filter((each) => each !== pick && pick.group && each.group === pick.group && !each.label);

function give(label) {
  const pick = picks[place];
  assignKey(label);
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
    const asking = (pick.asking ??= ask(pick.file, { top: KEYS }));
    const answer = await asking;
    if (pick.asking === asking) pick.answer = answer;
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
    make("p", { className: (pick.fault ?? pick.doubt) ? "error" : "muted" }, pick.fault ?? pick.doubt ?? pick.reason),
  );
  const keyed = keys.map(({ label }) => label);
  const others = new Set([...top.slice(0, LIKELIEST).map(({ label }) => label), pick.label]);
  const choices = [...keyed, ...[...others].filter((name) => name && !keyed.includes(name))];
  const choice = (name, position) => {
    if (!name) return null;
    const score = top.find(({ label }) => label === name)?.score;
    const hint = name === guessAt(pick) && make("kbd", {}, "Enter");
    const share = score != null && make("span", { className: "score" }, percent(score));
    const digit = position < keyed.length && make("kbd", {}, String(position + 1));
    // Tab passes those that have a digit, so that Enter is the key of one class alone.
    const properties = { onclick: () => give(name), ariaPressed: String(name === pick.label), tabIndex: digit ? -1 : 0 };
    return make("button", properties, digit, named(name), hint, share);
  };
  const hadFocus = $("#choices").contains(document.activeElement);
  fill($("#choices"), ...choices.map(choice));
  if (hadFocus) panel.focus();
  const alike = groupOf(pick).length;
  $("#whole-group").hidden = !alike;
  $("#whole-group span").textContent = `Label the ${counted(alike, "other")} like it too`;
}

// The keys work wherever the focus is, except in a field or on a control that has its own use for them.
document.addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (openView() !== "inbox" || !picks.length || ctrlKey || metaKey || altKey || target.closest("dialog")) return;
  if (key === "Escape") panel.focus();
  if (target.matches("input:not([type=checkbox])") || (key === "Enter" && target.matches("a, button:not([role=tab])"))) return;
  const pick = picks[place];
  const label = key === "Enter" ? guessAt(pick) : keys[key - 1]?.label;
  const step = !target.closest("#picks, #tabs, .chips") && { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (label) give(label);
  else if (step) moveTo(place + step);
  else if (key.toLowerCase() === "n") $("#other input").focus();
  else if (key.toLowerCase() === "g") $("#whole-group:not([hidden]) input")?.click();
  else if (key === "Backspace") unlabel(pick);
  else return;
  event.preventDefault();
});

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

// An undone lesson's pictures wait here again, with their labels, until it is redone.
const home = {
  takeBack(pictures) {
    [waiting, picks] = [[...pictures, ...waiting], [...pictures, ...picks]];
    for (const picture of pictures) picture.asking = picture.answer = null;
    moveTo(0);
    return "in the inbox";
  },
  letGo(pictures) {
    [waiting, picks] = [waiting, picks].map((some) => some.filter((each) => !pictures.includes(each)));
    moveTo(0);
  },
};

$("#teach-picks").onclick = async () => {
  const sent = labelled();
  for (const pick of sent) pick.task = taskOf(pick.label) ?? taskOf(pick.label, [pick.answer?.task]);
  home.letGo(sent);
  (picks.length ? panel : $("#fill-inbox")).focus();
  const isDone = await teach(sent, {}, home);
  const back = sent.filter(({ isDone }) => !isDone);
  for (const pick of back.filter(({ fault }) => fault)) pick.label = null;
  if (back.length) home.takeBack(back);
  if (isDone && waiting.length && !picks.length) pickAgain();
};

$("#clear-inbox").onclick = () => {
  const [cleared, clearedPicks] = [waiting, picks];
  home.letGo(cleared);
  $("#fill-inbox").focus();
  offerBack(`Cleared ${counted(cleared.length, "picture")}.`, () => {
    waiting = waiting.concat(cleared.filter((each) => !clearedPicks.includes(each)));
    home.takeBack(clearedPicks);
  });
};
$("#adapt").onclick = () =>
  inTurn("Adapting", async () => {
    const [some] = partsOf(waiting.filter(({ label }) => !label)); // an even sample, if there are many
    if (!some) throw new Error("It needs pictures that have no label.");
    const job = await performOn(some, "adapt");
    const { saved, images, worse, notes } = job.update;
    inform(notes.join(" "));
    announce(saved ? `Adapted to ${counted(images, "picture")}. ${gotWorse(worse)}` : "The model is unchanged.", job);
  });
$("#skip").onclick = () => moveTo(place + 1);
$("#pick").onclick = pickAgain;
withArrowKeys($("#picks"));

onModelChange(({ classes }) => {
  // A dropped class leaves a gap, so that the other digits keep their meaning.
  for (const key of keys) if (![...classes, ...waiting.map(({ label }) => label)].includes(key.label)) key.label = null;
  for (const picture of waiting) picture.asking = picture.answer = null;
  moveTo(place);
});
