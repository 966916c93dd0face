// A card for each picture, with the model's answer and a way to correct it.

import { predict } from "./api.js";
import { $, make, named, thumbnail } from "./dom.js";
import { teach } from "./jobs.js";

const AT_ONCE = 4;
const cards = [];
const unanswered = new Set();
let asking = 0;

export function addPictures(files) {
  const added = files.map(cardFor);
  cards.unshift(...added);
  $("#answers").prepend(...added.map((card) => card.element));
  $("#results").hidden = !cards.length;
  ask(added);
}

export const askAgain = () => ask(cards);

export function clearPictures() {
  cards.length = 0;
  unanswered.clear();
  $("#answers").replaceChildren();
  $("#results").hidden = true;
}

export async function answerFor(file) {
  try {
    return answerView(await predict(file));
  } catch (error) {
    return make("p", { className: "error" }, error.message);
  }
}

function answerView({ label, task, unknown, top }) {
  const candidates = top.map(({ label, score }) =>
    make(
      "li",
      {},
      named(label),
      make("span", { className: "score" }, `${Math.round(100 * score)}%`),
      make("progress", { value: score, ariaHidden: "true" }),
    ),
  );
  return make(
    "div",
    { className: unknown ? "answer unknown" : "answer" },
    make("h3", {}, unknown ? "Unknown" : named(label)),
    make("p", {}, unknown ? "nearest, from " : "from ", named(task)),
    make("ol", {}, ...candidates),
  );
}

function ask(some) {
  for (const card of some) unanswered.add(card);
  while (asking < AT_ONCE && unanswered.size) work();
}

async function work() {
  asking++;
  for (const card of unanswered) {
    unanswered.delete(card);
    const turn = ++card.turn;
    const answer = await answerFor(card.file);
    if (turn === card.turn) card.answer.replaceChildren(answer); // Else a newer one is coming.
  }
  asking--;
}

function cardFor(file) {
  const answer = make("div", {}, make("p", { className: "muted" }, "Looking…"));
  const picture = make("figure", { title: file.name }, thumbnail(file));
  const element = make("li", { className: "card" }, picture, answer, correctionFor(file));
  return { file, element, answer, turn: 0 };
}

function correctionFor(file) {
  const label = make("input", { required: true, placeholder: "It is…", ariaLabel: "Right class" });
  label.setAttribute("list", "classes");
  const form = make("form", {}, label, make("button", { className: "primary" }, "Teach"));
  const details = make("details", { className: "teaching" }, make("summary", {}, "Relabel"), form);
  details.ontoggle = () => details.open && label.focus();
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (await teach([file], label.value)) details.open = false;
  };
  return details;
}
