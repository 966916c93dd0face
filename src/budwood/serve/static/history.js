// What waits in the page follows the model's history, whoever makes it: renames, undo and redo.

import { counted } from "./dom.js";
import { onModelChange, server } from "./server.js";

const RENAMING = /^(renamed|merged) '(.*)' (?:to|into) '(.*)'$/;
const LESSONS_REMEMBERED = 10; // as many revisions as a model keeps

const sources = [];
const lessons = new Map(); // by the revision that each made
let known = null;
export let putBack = ""; // in words, by the latest change

// `source` lists things that have a `label`.
export const followRenames = (source) => sources.push(source);

export function onUndo({ revision, checksum }, pictures, home) {
  if (checksum) lessons.set(revision, { checksum, pictures, home, stands: true });
  lessons.delete(revision - LESSONS_REMEMBERED);
}

onModelChange(({ revisions }) => {
  if (server.isLocked) return;
  putBack = "";
  // Not by checksum, which changes when a revision's kept pictures are erased.
  const isNotIn = (others) => (one) => !others.some(({ revision, summary }) => revision === one.revision && summary === one.summary);
  const oldest = revisions[0]?.revision ?? 0;
  known?.filter(isNotIn(revisions)).filter(({ revision }) => revision >= oldest).reverse().forEach(undone);
  if (known) revisions.filter(isNotIn(known)).forEach(arrived);
  known = revisions;
});

function arrived({ revision, summary, checksum }) {
  const [, , from, to] = summary.match(RENAMING) ?? [];
  if (from) for (const each of holders(from)) Object.assign(each, { label: to, formerly: from });
  const lesson = lessons.get(revision);
  if (lesson?.checksum !== checksum) return lessons.delete(revision);
  if (lesson.stands) return;
  lesson.stands = true;
  lesson.home.letGo(lesson.pictures);
}

function undone({ revision, summary }) {
  const [, verb, from, to] = summary.match(RENAMING) ?? [];
  if (verb === "renamed") for (const each of holders(to)) each.label = from;
  if (verb === "merged") for (const each of all()) if (each.label === to && each.formerly === from) each.label = from;
  const lesson = lessons.get(revision);
  if (!lesson?.stands) return;
  lesson.stands = false;
  for (const picture of lesson.pictures) picture.isDone = false;
  const where = lesson.home.takeBack(lesson.pictures);
  putBack = ` Put ${counted(lesson.pictures.length, "picture")} back ${where}.`;
}

const all = () => sources.flatMap((source) => source());
// A name that another expert still has stays as it is.
const holders = (name) => (server.model.classes.includes(name) ? [] : all().filter(({ label }) => label === name));
