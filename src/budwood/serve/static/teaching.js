// Sends labelled pictures, each a `file` and a `label`, in as many requests as they need.

import { inParts } from "./api.js";
import { counted } from "./dom.js";
import { announce, inTurn, outcome, perform } from "./jobs.js";
import { server } from "./server.js";

export const partsOf = (pictures) => inParts(pictures, server.health.lesson_bytes);

// Gives the job, and the pictures by the names that it calls them. An unreadable one gets a `fault`.
export async function performOn(pictures, path, fields) {
  const named = new Map();
  for (const picture of pictures) {
    // A form would escape these characters, and so change the name.
    let name = picture.file.name.replace(/["\\\r\n]/g, "_");
    while (named.has(name)) name += ` (${named.size + 1})`;
    named.set(name, picture);
  }
  const file = [...named].map(([name, picture]) => new File([picture.file], name));
  try {
    const job = await perform(path, { file, ...fields });
    const records = job.suggestions ?? job.suspects ?? (job.calibration ?? job.withdrawal)?.unreadable ?? [];
    for (const { path, error } of records) if (error) named.get(path).fault = error;
    return { ...job, named };
  } catch (error) {
    if (!error.unreadable) throw error;
    for (const { index, error: fault } of error.unreadable) pictures[index].fault = fault;
    const count = counted(error.unreadable.length, "picture");
    throw new Error(`${count} cannot be read, and will be left out when you try again.`);
  }
}

export const labelsOf = (pictures) => ({ label: pictures.map(({ label }) => label) });

// Each picture that is learned gets `isDone`, even if a later part fails.
export function teach(pictures, { refit, ...options } = {}) {
  return inTurn(`Teaching ${counted(pictures.length, "picture")}`, async () => {
    const jobs = [];
    for (const part of partsOf(pictures)) {
      const once = jobs.length ? {} : { refit };
      jobs.push(await performOn(part, "teach", { ...labelsOf(part), ...options, ...once }));
      for (const picture of part) picture.isDone = true;
    }
    announce(outcome(jobs.map(({ update }) => update).reduce(added)), ...jobs);
  });
}

const added = (first, second) => ({
  ...first,
  images: first.images + second.images,
  relabelled: first.relabelled + second.relabelled,
  already_learned: first.already_learned + second.already_learned,
  classes_added: [...first.classes_added, ...second.classes_added],
  notes: [...new Set([...first.notes, ...second.notes])],
});
