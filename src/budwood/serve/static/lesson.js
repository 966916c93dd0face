// The Teach tab: a tray for each class, and what can be done with their pictures.

import { stopRecording } from "./camera.js";
import { $, counted, fill, listed, nameIn, percent, quoted } from "./dom.js";
import { chooseFolder, fromFolders, givenAlone, readFolders } from "./files.js";
import { followRenames } from "./history.js";
import { announce, inTurn } from "./jobs.js";
import { inform, offerBack, tell, warn } from "./messages.js";
import { expertsWith, keptPictures, onModelChange, server, taskOf } from "./server.js";
import { labelsOf, partsOf, performOn, teach } from "./teaching.js";
import { Tray } from "./tray.js";
import { showView } from "./views.js";

let trays = [];
let lastUsed = null;
const lesson = { place, trayFor, remove, onlyGood, changed };
const isBlank = (tray) => !tray.label && !tray.pictures.length;
const isKnown = (name) => server.model.classes.includes(name) || trays.some((tray) => tray.label === name);

export const hasLesson = () => trays.some((tray) => tray.pictures.length);
followRenames(() => trays.flatMap((tray) => [tray, ...tray.pictures]));

// Single files go to the tray that they fell on, or else to `nearest`.
async function place(found, target = null, nearest = target) {
  nearest?.add(givenAlone(found));
  const classes = Map.groupBy(await fromFolders(found, (files) => classesIn(files, target)), ({ label }) => label);
  if (target && !target.label && classes.size === 1) [target.label] = classes.keys();
  for (const [name, pictures] of classes) (target?.label === name ? target : trayFor(name)).add(pictures);
  if (classes.size > 1) keepOnly((tray) => !isBlank(tray));
}

// A class's folder, or one that falls on a class, is all of that class, whatever folders it holds.
// The exception is a folder of class folders, which shows by holding a class that is known.
async function classesIn(files, target) {
  const tops = [...new Set(files.map(({ path }) => path.split("/")[0].normalize()))];
  if (tops.length === 1 && isKnown(tops[0])) return readFolders(files, target?.label || tops[0]);
  if (!target?.label) return readFolders(files);
  const asClasses = await readFolders(files).catch(() => null);
  return asClasses?.pictures.some(({ label }) => isKnown(label)) ? asClasses : readFolders(files, target.label);
}

// What is dropped beside the trays has a `point`. What is pasted or taken goes to the last one used.
export function placeNear(found, point) {
  const distance = ({ element }) => {
    const { top, bottom } = element.getBoundingClientRect();
    return Math.max(top - point.clientY, point.clientY - bottom);
  };
  if (point) place(found, null, trays.toSorted((a, b) => distance(a) - distance(b))[0]);
  else place(found, trays.includes(lastUsed) ? lastUsed : (trays.find(isBlank) ?? trays.at(-1)));
}

export function extend(name, expert) {
  showView("teach");
  Object.assign(trayFor(name), { expert }).choose.focus();
}

function trayFor(name) {
  const tray = trays.find((each) => each.label === name) ?? trays.find(isBlank) ?? addTray();
  tray.label = name;
  return tray;
}

function addTray(tray = new Tray(lesson)) {
  trays.push(tray);
  tray.element.addEventListener("focusin", () => (lastUsed = tray));
  $("#trays").append(tray.element);
  tray.draw();
  return tray;
}

function remove(...gone) {
  keepOnly((tray) => !gone.includes(tray));
  $("#add-tray").focus();
  const count = gone.flatMap(({ pictures }) => pictures).length;
  const bringBack = () => {
    for (const tray of gone) addTray(tray);
    keepOnly((tray) => !isBlank(tray));
  };
  if (count) offerBack(`Removed ${counted(count, "picture")}.`, bringBack);
}

// An undone lesson's pictures wait here again, until it is redone.
const home = {
  takeBack(pictures) {
    for (const [label, own] of Map.groupBy(pictures, ({ label }) => label)) {
      trayFor(label).add(own);
      trayFor(label).good.checked = own[0].isGood;
    }
    return "under “Teach”";
  },
  letGo(pictures) {
    const held = trays.filter((tray) => tray.pictures.length);
    for (const tray of held) tray.pictures = tray.pictures.filter((each) => !pictures.includes(each));
    keepOnly((tray) => tray.pictures.length || !held.includes(tray));
  },
};

function keepOnly(stays) {
  for (const tray of trays.filter((each) => !stays(each))) {
    stopRecording(tray);
    tray.element.remove();
  }
  trays = trays.filter(stays);
  if (!trays.length) addTray();
  for (const tray of trays) tray.draw();
}

function onlyGood(chosen) {
  for (const tray of trays) tray.good.checked &&= tray === chosen;
}

function changed() {
  const count = trays.reduce((sum, tray) => sum + tray.ready.length, 0);
  $("#start-lesson").textContent = count ? `Teach ${counted(count, "picture")}` : "Teach";
}

// Lends the ready pictures to some work. Those that it has learned or used up leave their trays.
async function withPictures(work, { needsNames = true } = {}) {
  stopRecording();
  const filled = trays.filter((tray) => tray.ready.length);
  if (!filled.length) return warn("Add some pictures to a class first.");
  if (needsNames && !filled.every((tray) => nameIn(tray.field))) return;
  const lend = ({ ready, label, good, expert }) =>
    ready.map((each) => Object.assign(each, { label, task: taskOf(label, [expert]), isGood: good.checked, isSent: true }));
  const pictures = filled.flatMap(lend);
  for (const tray of filled) tray.draw();
  await work(pictures, filled);
  for (const picture of pictures) picture.isSent = false;
  home.letGo(pictures.filter(({ isDone }) => isDone));
  $("#trays .marked li")?.scrollIntoView({ block: "center" });
}

async function teachAll(pictures, filled) {
  const task = $("#task").value.trim().normalize() || null;
  const refit = $("#refit").checked || null;
  const keep = $("#keep").value === $("#keep").defaultValue ? null : Number($("#keep").value);
  if (!$("#keep").checkValidity()) $("#lesson-options").open = true;
  if (!$("#keep").reportValidity() || !isMeant(filled, task) || !mayErase(keep)) return;
  // These two are for one lesson. Left as they are, they would misplace the next.
  $("#task").value = "";
  $("#refit").checked = false;
  if (!(await teach(pictures, { task, refit, keep }, home))) {
    $("#task").value ||= task ?? "";
    $("#refit").checked = Boolean(refit) && !pictures.some(({ isDone }) => isDone);
    if (task || refit) $("#lesson-options").open = true;
  }
}

function mayErase(keep) {
  if (keep === null || keep >= server.model.keep || !keptPictures()) return true;
  const which = keep ? `All but ${keep} of each class` : "They";
  return confirm(`The model keeps ${counted(keptPictures(), "picture")}. ${which} will be erased, and Undo cannot bring them back. Erase them?`);
}

function isMeant(filled, task) {
  const isElsewhere = (name) => expertsWith(name).length && !expertsWith(name).some((e) => e.name === task);
  const doubled = task ? filled.map((tray) => tray.label).filter(isElsewhere) : [];
  const question = `Another expert has ${listed(doubled.map(quoted))}. Make a separate class in ${quoted(task)}?`;
  return !doubled.length || confirm(question);
}

const audit = (pictures) =>
  inTurn("Checking labels", async () => {
    for (const picture of pictures) picture.doubt = null;
    let [judged, unjudged] = [0, 0];
    for (const part of partsOf(pictures)) {
      const { suspects, named, ...job } = await performOn(part, "audit", labelsOf(part));
      [judged, unjudged] = [judged + job.judged, unjudged + job.unjudged];
      for (const { path, reason, suggested } of suspects.filter(({ error }) => !error).reverse()) {
        Object.assign(named.get(path), { doubt: reason, suggested });
      }
    }
    const count = pictures.filter(({ doubt }) => doubt).length;
    const found = count ? `Marked ${counted(count, "picture")} for a second look.` : judged && "No label looks wrong.";
    const rest = `${counted(unjudged, "label")} could not be judged: that takes two classes with two pictures each, or five good parts.`;
    tell([found, (unjudged || !judged) && rest].filter(Boolean).join(" "));
  });

const withdraw = (pictures) =>
  (!keptPictures() || confirm("Any copies that the model keeps will be erased, and Undo cannot bring them back. Withdraw them?")) &&
  inTurn(`Withdrawing ${counted(pictures.length, "picture")}`, async () => {
    const jobs = [];
    for (const part of partsOf(pictures)) {
      jobs.push(await performOn(part, "withdraw"));
      for (const picture of part) picture.isDone = !picture.fault;
    }
    const total = (field) => jobs.reduce((sum, { withdrawal }) => sum + withdrawal[field], 0);
    const emptied = jobs.flatMap(({ withdrawal }) => withdrawal.classes_removed);
    const news = [
      `The model forgot ${counted(total("images"), "picture")}.`,
      total("not_learned") && `It had never learned ${total("not_learned")}.`,
      emptied.length && `That leaves nothing of ${listed(emptied.map(quoted))}.`,
    ];
    announce(news.filter(Boolean).join(" "), ...jobs);
  });

const calibrate = (pictures) =>
  inTurn("Setting the precision", async () => {
    const [precision, confidence] = [$("#precision").value / 100, $("#confidence").value / 100];
    const terms = { precision, confidence, only: $("#promised").value || null };
    const job = await performOn(inOneRequest(pictures), "calibrate", { ...labelsOf(pictures), ...terms });
    const { coverage, label, notes, saved } = job.calibration;
    const share = coverage ? `About ${percent(coverage)} of the` : "No";
    const news = `${share} ${label ? `${quoted(label)} answers` : "answers"} will be accepted.`;
    inform(notes.join(" "));
    announce(saved === false ? "That promise cannot be met, so the earlier one stays." : news, job);
  });

const evaluate = (pin, revision = $("#tested").value || null) => (pictures) =>
  inTurn(pin ? "Pinning a test set" : "Testing", async () => {
    const job = await performOn(inOneRequest(pictures), "evaluate", { ...labelsOf(pictures), pin, revision });
    const { accuracy, judged, unjudged, notes } = job;
    for (const picture of pictures) picture.isDone = pin && !picture.doubt;
    inform(notes.join(" "));
    const news = [
      judged && `${percent(accuracy)} of ${counted(judged, "picture")} came out right${revision ? ` in revision ${revision}` : ""}.`,
      unjudged && `Left out ${counted(unjudged, "picture")} whose class the model has not learned.`,
      pin && "Each later revision will be scored on this test set.",
    ];
    announce(news.filter(Boolean).join(" "), job);
  });

function inOneRequest(pictures) {
  if (partsOf(pictures).length > 1) throw new Error("That is more than one request can carry. Use fewer pictures.");
  return pictures;
}

$("#evaluate").onclick = () => withPictures(evaluate(false));
$("#pin").onclick = () => withPictures(evaluate(true));
$("#start-lesson").onclick = () => withPictures(teachAll);
$("#promise").onsubmit = (event) => {
  event.preventDefault();
  withPictures(calibrate);
};
$("#trays").onkeydown = (event) => {
  const tray = trays.find(({ field }) => field === event.target);
  if (!tray || event.key !== "Enter") return;
  event.preventDefault();
  tray.choose.focus();
};
$("#add-tray").onclick = () => addTray().field.focus();
$("#add-folder").onclick = () => chooseFolder(place);
$("#clear-trays").onclick = () => remove(...trays);
$("#audit").onclick = () => withPictures(audit);
$("#withdraw").onclick = () => withPictures(withdraw, { needsNames: false });

onModelChange(({ classes, revisions, keep = 0 }) => {
  $("#welcome").hidden = classes.length > 0;
  // A number that was typed must not outlast its undoing, or the next lesson would store pictures.
  if ($("#keep").defaultValue !== String(keep)) $("#keep").value = $("#keep").defaultValue = keep;
  $("#keeping").textContent = keep ? `· keeps up to ${counted(keep, "picture")} of each class` : "";
  const promised = $("#promised").value;
  const choice = (name) => new Option(`of ${quoted(name)} answers`, name, false, name === promised);
  fill($("#promised"), new Option("of all answers", ""), ...classes.map(choice));
  const earlier = revisions.slice(0, -1).reverse().map(({ revision, summary }) => new Option(`Revision ${revision}: ${summary}`, revision));
  fill($("#tested"), new Option("The current revision", ""), ...earlier).hidden = !earlier.length;
  if (!trays.length && !classes.length) addTray();
  if (trays.length < (classes.length ? 1 : 2)) addTray();
  for (const tray of trays) tray.draw();
});
