// The model's answer about one picture.

import { persistently, post } from "./api.js";
import { counted, make, named, percent } from "./dom.js";
import { inPageWords } from "./messages.js";
import { hasFinder, server } from "./server.js";

const UNKNOWN_ADVICE = "One of yours? Teach it more varied views.";

export const canAnswer = () => (server.isLocked ? server.model.revision : server.model.classes.length) > 0;

// A heat map is of a whole picture's label, where a finder answers with boxes.
export const canExplain = () => server.health.can_explain && !hasFinder();

// A prediction, with its `heatmap` and `nearest` pictures if `why`, or else an `error`.
export async function ask(file, { why = false, top = 3 } = {}) {
  if (!canAnswer()) return { error: "The model has no classes yet. Teach it some." };
  if (file.size >= server.health.upload_bytes) {
    return { error: `${file.name} is over this server's limit of ${server.health.upload_bytes / 1e6} MB.` };
  }
  try {
    return await persistently(() => post(why && canExplain() ? "explain" : "predict", { file, top }));
  } catch (error) {
    return { error: inPageWords(error.message) };
  }
}

function countsView(subjects, name) {
  const byClass = Map.groupBy(subjects, ({ label, unknown }) => (unknown ? "Unknown" : label));
  const row = ([label, { length }]) => make("li", {}, named(label), make("span", { className: "score" }, String(length)));
  const heading = make("h3", {}, subjects.length ? counted(subjects.length, "subject") : "Nothing found");
  const parts = [make("p", { className: "facts" }, name && named(name)), make("ol", {}, ...[...byClass].sort(([a], [b]) => a.localeCompare(b)).map(row))];
  return make("div", { className: "answer" }, make("div", { className: "heading" }, heading), ...parts);
}

export function answerView({ error, label, task, unknown, top, accepted, stale, anomaly, notes, subjects }, name) {
  if (error) return make("p", { className: "error" }, error);
  const namesWholePictures = server.model.classes.some((each) => !server.model.finder_classes.includes(each));
  if (subjects?.length || (subjects && !namesWholePictures)) return countsView(subjects, name);
  const candidates = top.map(({ label, score }) =>
    make(
      "li",
      {},
      named(label),
      make("span", { className: "score" }, percent(score)),
      make("progress", { value: score, ariaHidden: "true" }),
    ),
  );
  const fact = (title, ...words) => make("span", { title }, ...words);
  const facts = [
    name && fact("The file", named(name)),
    server.model.experts.length > 1 && fact("The expert that answered", "from ", named(task)),
    unknown && anomaly != null && fact("The class that it is least unlike", "nearest ", named(label)),
    anomaly != null && fact("How unlike the good parts it is. Above 1 is an alarm", `anomaly ${anomaly.toFixed(2)}`),
  ];
  // Its scores are of the classes alone, and a lone class of good parts always gets 100%.
  const isFlawed = unknown && anomaly != null;
  const verdict = accepted ? "Accepted" : "Check by hand";
  return make(
    "div",
    { className: unknown ? "answer unknown" : "answer" },
    make(
      "div",
      { className: "heading" },
      make("h3", {}, unknown ? "Unknown" : named(label)),
      accepted != null && make("span", { className: accepted ? "badge" : "badge doubt" }, verdict),
    ),
    make("p", { className: "facts" }, ...facts),
    !isFlawed && make("ol", {}, ...candidates),
    unknown && anomaly == null && make("p", { className: "facts teaching" }, UNKNOWN_ADVICE),
    stale && make("p", { className: "facts" }, "Nothing is accepted: the model has changed since its precision was promised."),
    ...notes.map((note) => make("p", { className: "facts" }, inPageWords(note))),
  );
}
