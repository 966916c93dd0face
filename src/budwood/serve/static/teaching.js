// Sends labelled pictures, each a `file`, a `label` or `boxes`, and perhaps a `task`, in as many requests as they need.

import { inParts } from "./api.js";
import { counted, listed, quoted } from "./dom.js";
import { followRenames, onUndo } from "./history.js";
import { announce, inTurn, outcome, perform } from "./jobs.js";
import { inform, inPageWords } from "./messages.js";
import { server } from "./server.js";

const CONFLICT = "The same picture is in another class too, so neither copy was learned. Remove the wrong one.";
const VARY = "Frames of one recording are much alike. If a class comes out “Unknown”, record it again from other angles and distances, and in other light.";
const queued = new Set();
followRenames(() => [...queued].flat().flatMap((picture) => picture.boxes ?? picture));

export const partsOf = (pictures) => inParts(pictures, server.health.lesson_bytes);

// Gives the job, and the pictures by the names that it calls them. An unreadable one gets a `fault`,
// and one that has two labels a `doubt`.
export async function performOn(pictures, path, fields) {
  const named = new Map();
  for (const picture of pictures) {
    // A form would escape these characters, and so change the name.
    let name = picture.file.name.replace(/["\\\r\n]/g, "_");
    while (named.has(name)) name += ` (${named.size + 1})`;
    named.set(name, picture);
  }
  const file = [...named].map(([name, picture]) => new File([picture.file], name));
  const mark = (job) => job?.conflicts?.forEach((name) => (named.get(name).doubt = CONFLICT));
  try {
    const job = await perform(path, { file, ...fields });
    mark(job);
    const records = job.suggestions ?? job.suspects ?? (job.calibration ?? job.withdrawal)?.unreadable ?? [];
    for (const { path, error } of records) if (error) named.get(path).fault = error;
    return { ...job, named };
  } catch (error) {
    mark(error.job);
    if (!error.unreadable) throw error;
    for (const { index, error: fault } of error.unreadable) pictures[index].fault = fault;
    const count = counted(error.unreadable.length, "picture");
    throw new Error(`${count} cannot be read, and will be left out when you try again.`);
  }
}

export const labelsOf = (pictures) =>
  pictures[0].boxes
    ? { boxes: pictures.map(({ boxes }) => JSON.stringify(boxes)) }
    : { label: pictures.map(({ label }) => label) };

// Each picture that is learned gets `isDone`, even if a later part fails.
// `home` is where they came from: it takes them back if their lesson is undone.
export function teach(pictures, { refit, task, ...options }, home) {
  queued.add(pictures);
  const work = async () => {
    const [jobs, before] = [[], server.model];
    const byTask = Map.groupBy(pictures, (picture) => task ?? (refit ? null : picture.task) ?? null);
    for (const [task, part] of [...byTask].flatMap(([task, own]) => partsOf(own).map((part) => [task, part]))) {
      for (const picture of part) picture.doubt = null;
      const normal = part.find(({ isGood }) => isGood)?.label;
      const once = jobs.length ? {} : { refit };
      jobs.push(await teachPart(part, { ...labelsOf(part), task, normal, ...options, ...once }));
      const learned = part.filter(({ doubt }) => !doubt);
      for (const picture of learned) picture.isDone = true;
      if (home) onUndo(jobs.at(-1), learned, home);
    }
    const update = jobs.map(({ update }) => update).reduce(added);
    inform([!task && parted(pictures, before), ...update.notes, pictures.some(({ isRecorded }) => isRecorded) && VARY].filter(Boolean).join(" "));
    announce(outcome(update, pictures[0].boxes ? "subject" : "picture") || "Learned.", ...jobs);
  };
  return inTurn(`Teaching ${counted(pictures.length, "picture")}`, work).finally(() => queued.delete(pictures));
}

// Pictures that are unlike a named task's make a class of their own, even under a name that it has.
function parted(pictures, before) {
  const holders = (label, { experts }) => experts.filter(({ classes }) => classes.includes(label));
  const isParted = (label) => holders(label, before).length && holders(label, server.model).length > holders(label, before).length;
  const labels = [...new Set(pictures.map(({ label }) => label))].filter(isParted);
  const remedy = "To add them to the old one, press Undo, and name its expert when you teach them.";
  return labels.length && `The pictures of ${listed(labels.map(quoted))} are unlike those of the old class's expert, so they made a separate class. ${remedy}`;
}

// A lesson that would drop much of what the model knows goes on only if the user agrees.
const teachPart = (part, fields, path = fields.boxes ? "boxes" : "teach") =>
  performOn(part, path, fields).catch((error) => {
    if (!error.job?.needs_force) throw error;
    if (!confirm(inPageWords(error.message))) throw new Error("You cancelled it.");
    return performOn(part, path, { ...fields, force: true });
  });

const added = (first, second) => ({
  ...first,
  images: first.images + second.images,
  relabelled: first.relabelled + second.relabelled,
  already_learned: first.already_learned + second.already_learned,
  classes_added: [...first.classes_added, ...second.classes_added],
  worse: [...first.worse, ...second.worse],
  notes: [...new Set([...first.notes, ...second.notes])],
});
