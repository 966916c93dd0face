// The Teach tab: a tray for each class, and what can be done with their pictures.

import { stopRecording } from "./camera.js";
import { $, counted, fill, listed, nameIn, percent, quoted } from "./dom.js";
import { byClass, chooseFolder } from "./files.js";
import { announce, inTurn } from "./jobs.js";
import { tell, warn } from "./messages.js";
import { expertsWith, onModelChange, server } from "./server.js";
import { labelsOf, partsOf, performOn, teach } from "./teaching.js";
import { Tray } from "./tray.js";
import { showView } from "./views.js";

let trays = [];
const lesson = { place, trayFor, remove, onlyGood, changed };
const isBlank = (tray) => !tray.name && !tray.pictures.length;

export const hasLesson = () => trays.some((tray) => tray.pictures.length);

// A folder of class folders makes a tray of each. Anything else goes to the tray that it fell on.
export function place(pictures, target = null) {
  const classes = byClass(pictures);
  for (const [name, files] of classes) {
    if (target && classes.size === 1) {
      if (!target.name) target.field.value = name;
      target.add(files);
    } else {
      trayFor(name).add(files);
    }
  }
  if (classes.size > 1) keepOnly((tray) => !isBlank(tray));
}

// Pictures that were pasted or taken go to the tray that was used last.
let lastUsed = null;
export const placeHere = (pictures) => place(pictures, trays.includes(lastUsed) ? lastUsed : null);

export function extend(name) {
  showView("teach");
  trayFor(name).choose.focus();
}

function trayFor(name) {
  const tray = trays.find((each) => each.name === name) ?? trays.find(isBlank) ?? addTray();
  tray.field.value = name;
  tray.draw();
  return tray;
}

function addTray() {
  const tray = new Tray("", lesson);
  trays.push(tray);
  tray.element.addEventListener("focusin", () => (lastUsed = tray));
  $("#trays").append(tray.element);
  tray.draw();
  return tray;
}

function remove(tray) {
  keepOnly((each) => each !== tray);
  $("#add-tray").focus();
}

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
  const lend = (tray) => tray.ready.map((picture) => Object.assign(picture, { label: tray.name, isSent: true }));
  const pictures = filled.flatMap(lend);
  for (const tray of filled) tray.draw();
  await work(pictures, filled);
  for (const picture of pictures) picture.isSent = false;
  for (const tray of filled) tray.pictures = tray.pictures.filter(({ isDone }) => !isDone);
  keepOnly((tray) => tray.pictures.length || !filled.includes(tray));
  $("#trays .marked li")?.scrollIntoView({ block: "center" });
}

async function teachAll(pictures, filled) {
  const task = $("#task").value.trim().normalize() || null;
  const refit = $("#refit").checked || null;
  const keep = $("#keep").value === $("#keep").defaultValue ? null : $("#keep").value || 0;
  if (!$("#keep").reportValidity() || !isMeant(filled, task, refit)) return;
  const normal = filled.find((tray) => tray.good.checked)?.name;
  // These two are for one lesson. Left as they are, they would misplace the next.
  $("#task").value = "";
  $("#refit").checked = false;
  if (!(await teach(pictures, { task, refit, keep, normal }))) {
    $("#task").value ||= task ?? "";
    $("#refit").checked = Boolean(refit) && !pictures.some(({ isDone }) => isDone);
    if (task || refit) $("#lesson-options").open = true;
  }
}

function isMeant(filled, task, refit) {
  if (refit) return confirm("The expert will know only these pictures. Start it again?");
  const isElsewhere = (name) => expertsWith(name).length && !expertsWith(name).some((e) => e.name === task);
  const doubled = task ? filled.map((tray) => tray.name).filter(isElsewhere) : [];
  const question = `Another expert has ${listed(doubled.map(quoted))}. Make a separate class in ${quoted(task)}?`;
  return !doubled.length || confirm(question);
}

const audit = (pictures) =>
  inTurn("Checking labels", async () => {
    for (const picture of pictures) picture.doubt = null;
    for (const part of partsOf(pictures)) {
      const { suspects, named } = await performOn(part, "audit", labelsOf(part));
      for (const { path, reason, suggested } of suspects.filter(({ error }) => !error).reverse()) {
        Object.assign(named.get(path), { doubt: reason, suggested });
      }
    }
    const count = pictures.filter(({ doubt }) => doubt).length;
    tell(count ? `Marked ${counted(count, "picture")} for a second look.` : "No label looks wrong.");
  });

const withdraw = (pictures) =>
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
  $("#precision").reportValidity() &&
  inTurn("Setting the precision", async () => {
    if (partsOf(pictures).length > 1) throw new Error("That is more than one request can carry. Use fewer pictures.");
    const terms = { precision: $("#precision").value / 100, only: $("#promised").value || null };
    const job = await performOn(pictures, "calibrate", { ...labelsOf(pictures), ...terms });
    const { coverage, label, notes } = job.calibration;
    const share = coverage ? `About ${percent(coverage)} of the` : "No";
    const news = `${share} ${label ? `${quoted(label)} answers` : "answers"} will be accepted.`;
    announce([news, ...notes].join(" "), job);
  });

$("#teach").onsubmit = (event) => {
  event.preventDefault();
  withPictures(teachAll);
};
// Enter in a name would teach a lesson that is only half made.
$("#trays").onkeydown = (event) => {
  const tray = trays.find(({ field }) => field === event.target);
  if (!tray || event.key !== "Enter") return;
  event.preventDefault();
  tray.choose.focus();
};
$("#add-tray").onclick = () => addTray().field.focus();
$("#add-folder").onclick = () => chooseFolder(place);
$("#clear-trays").onclick = () => keepOnly(() => false);
$("#audit").onclick = () => withPictures(audit);
$("#withdraw").onclick = () => withPictures(withdraw, { needsNames: false });
$("#calibrate").onclick = () => withPictures(calibrate);

onModelChange(({ classes, keep = 0 }) => {
  $("#welcome").hidden = classes.length > 0;
  // A number that was typed must not outlast its undoing, or the next lesson would store pictures.
  if ($("#keep").defaultValue !== String(keep)) $("#keep").value = $("#keep").defaultValue = keep;
  $("#keeping").textContent = keep ? `· keeps up to ${counted(keep, "picture")} of each class` : "";
  const promised = $("#promised").value;
  const choice = (name) => new Option(`of ${quoted(name)} answers`, name, false, name === promised);
  fill($("#promised"), new Option("of all answers", ""), ...classes.map(choice));
  if (!trays.length && !classes.length) addTray();
  if (trays.length < (classes.length ? 1 : 2)) addTray();
  for (const tray of trays) tray.draw();
});
