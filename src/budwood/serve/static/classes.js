// The model as it stands: its classes, which can be mended, its revisions and its export.

import { get, persistently } from "./api.js";
import { $, button, counted, download, fill, make, named, nameIn, percent, quoted, withArrowKeys } from "./dom.js";
import { plot, SERIES } from "./drawing.js";
import { change, inTurn, perform, redo, undo } from "./jobs.js";
import { extend } from "./lesson.js";
import { tell } from "./messages.js";
import { onModelChange, server } from "./server.js";

const CLASSES_SHOWN = 60;
const ERASED = " The pictures that it keeps of it will be erased, and Undo cannot bring those back.";
const dialog = $("#class-dialog");

onModelChange(({ revision, backbone, method, image_size, classes, experts, promises, revisions, undone }) => {
  const facts = [
    `${counted(classes.length, "class")} in ${counted(experts.length, "expert")}`,
    `${backbone ?? method} at ${image_size} px`,
    `revision ${revision}`,
  ];
  $("#summary").textContent = server.isLocked ? "" : revision ? facts.join(" · ") : "A new model";
  const hadFocus = $("#experts").contains(document.activeElement);
  const none = !experts.length && make("li", { className: "muted" }, server.isLocked ? "Enter the token to see them." : "None yet.");
  fill($("#experts"), none, ...experts.map(expertView));
  if (hadFocus) $("#experts .chips button")?.focus();
  fill($("#promises"), ...promises.map(promiseView));
  fill($("#revisions"), ...[...revisions, ...undone].map((each) => revisionView(each, revision)).reverse());
  fill($("#classes"), ...classes.map((value) => make("option", { value })));
  fill($("#tasks"), ...experts.map(({ name }) => make("option", { value: name })));
  fill($("#plot"), plot(revisions));
  $("#unpin").hidden = revisions.at(-1)?.pinned_accuracy == null;
  $("#history").hidden = !revisions.length && !undone.length;
  $("#undo").hidden = revision !== 1 && revisions.length < 2;
  $("#redo").hidden = !undone.length;
});

function expertView({ name: task, classes, images, normal, kept }) {
  const chip = (name) => {
    const words = make("span", {}, named(name), name === normal && make("em", {}, " · good parts"));
    if (!server.health.teach) return Object.assign(words, { className: "chip" });
    const edit = button(words, () => editClass(name, task), "chip");
    return Object.assign(edit, { title: "Rename, merge or drop" });
  };
  const chips = withArrowKeys(make("div", { className: "chips" }, ...classes.slice(0, CLASSES_SHOWN).map(chip)));
  if (classes.length > CLASSES_SHOWN) {
    const showAll = () => fill(chips, ...classes.map(chip)).children[CLASSES_SHOWN].focus();
    chips.append(button(`all ${classes.length}`, showAll, "quiet"));
  }
  const facts = counted(images, "picture") + (kept ? ` · ${kept.toLocaleString("en")} kept` : "");
  const heading = [make("h3", {}, named(task)), make("p", { className: "muted" }, facts)];
  return make("li", {}, make("div", { className: "heading" }, ...heading), chips);
}

function promiseView({ label, precision, confidence, threshold, stale }) {
  const answers = label ? `accepted ${quoted(label)} answers` : "accepted answers";
  const promise = `${+(100 * precision).toFixed(1)}% of ${answers} are right, with ${percent(confidence)} confidence.`;
  const fault = threshold == null ? "The pictures did not bear it out" : stale && "The model has changed since";
  const lapse = fault && make("strong", { className: "error" }, ` ${fault}, so nothing is accepted until you promise again.`);
  return make("li", { className: "muted" }, `${fault ? "Not in force" : "Promised"}: at least ${promise}`, lapse);
}

function revisionView({ revision, summary, time, ...scores }, current) {
  const figure = ([field, name]) => scores[field] != null && make("span", { className: field }, `${percent(scores[field])} ${name}`);
  const when = time && make("span", {}, new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
  const facts = make("p", { className: "facts" }, ...Object.entries(SERIES).map(figure), when);
  const isUndone = revision > current;
  const properties = { className: isUndone ? "undone" : "", ariaCurrent: String(revision === current) };
  return make("li", properties, make("span", {}, String(revision)), make("div", {}, named(isUndone ? `undone: ${summary}` : summary), facts));
}

export function editClass(label, task) {
  const { classes, kept } = server.model.experts.find(({ name }) => name === task);
  const others = classes.filter((name) => name !== label);
  const [field, choice] = [$("#rename input"), $("#merge select")];
  fill($("#class-name"), named(label));
  fill(choice, new Option("Choose a class", ""), ...others.map((name) => new Option(name, name)));
  field.value = label;
  field.setCustomValidity("");
  $("#merge").hidden = !others.length;

  const rename = (name) => {
    const [from, to, merge] = [quoted(label), quoted(name), others.includes(name)];
    if (merge && !confirm(`All that ${from} has learned will join ${to}. Merge them?`)) return;
    dialog.close();
    if (name === label) return;
    const [title, news] = merge ? ["Merging", `Merged ${from} into ${to}.`] : ["Renaming", `Renamed ${from} to ${to}.`];
    change(`${title} ${from}`, "rename", { old: label, new: name, task, merge }, news);
  };
  $("#rename").onsubmit = (event) => {
    event.preventDefault();
    if (nameIn(field)) rename(nameIn(field));
  };
  $("#merge").onsubmit = (event) => {
    event.preventDefault();
    rename(choice.value);
  };
  $("#forget").onclick = () => {
    if (!confirm(`The model will forget ${quoted(label)}.${kept ? ERASED : ""} Drop it?`)) return;
    dialog.close();
    change(`Dropping ${quoted(label)}`, "forget", { label, task }, `Dropped ${quoted(label)}.`);
  };
  $("#extend").onclick = () => {
    dialog.close();
    extend(label, task);
  };
  dialog.showModal();
  field.select();
}

$("#undo").onclick = () => undo(server.model.revisions.at(-1).checksum);
$("#unpin").onclick = () => change("Unpinning", "forget", { pinned: true }, "Dropped the pinned test set.");
$("#redo").onclick = () => redo(server.model.undone[0].checksum);

$("#export").onclick = () =>
  inTurn("Exporting", async () => {
    await perform("export");
    const zip = await persistently(() => get("export"));
    download(zip, zip.name);
    tell(`${zip.name} is in your downloads: the model as ONNX, its labels and an example that runs it.`);
  });
