// The Try tab: a card for each picture, with the model's answer, why, and a way to correct it.

import { answerView, ask, canExplain } from "./answer.js";
import { addToBoxes } from "./boxes.js";
import { editClass } from "./classes.js";
import { $, button, classField, counted, enlarger, fill, make, named, nameIn, quoted } from "./dom.js";
import { subjectsView } from "./drawing.js";
import { addToInbox } from "./inbox.js";
import { offerBack } from "./messages.js";
import { expertsWith, onModelChange, server, taskOf } from "./server.js";
import { teach } from "./teaching.js";
import { showView } from "./views.js";

const AT_ONCE = 4;
let cards = [];
const unanswered = new Set();
let asking = 0;

export function addPictures(pictures) {
  const added = pictures.map(({ file }) => new Card(file));
  cards = added.concat(cards);
  $("#answers").prepend(...added.map((card) => card.element));
  $("#results").hidden = !cards.length;
  askAbout(added);
}

function clear() {
  const pictures = cards.map(({ file }) => ({ file }));
  cards = [];
  unanswered.clear();
  $("#answers").replaceChildren();
  $("#results").hidden = true;
  $("#choose").focus();
  return pictures;
}

function askAbout(some) {
  for (const card of some) {
    card.wait();
    unanswered.add(card);
  }
  while (asking < AT_ONCE && unanswered.size) work();
}

async function work() {
  asking++;
  for (const card of unanswered) {
    unanswered.delete(card);
    await card.update();
  }
  asking--;
}

class Card {
  #turn = 0;
  #answeredBy = null;
  #taught = null; // the class that the user gave it, and the revision that took it in
  #heatmap = make("figure", { className: "heatmap" });
  #body = make("div", { className: "body" }, make("p", { className: "muted" }, "Looking…"));
  #remark = make("div", { className: "remark", role: "status" });

  constructor(file) {
    this.file = file;
    const pictures = enlarger(file, this.#heatmap);
    const toBoxes = () => {
      showView("boxes");
      addToBoxes([{ file }]);
    };
    const mend = button("Mend its boxes", toBoxes, "quiet teaching mend");
    this.element = make("li", { className: "card" }, pictures, this.#body, this.#remark, mend, this.#correction());
  }

  // An answer of an earlier revision must not look current, nor stay "Accepted".
  wait() {
    this.#turn++;
    this.element.ariaBusy = "true";
    const heading = this.#body.querySelector(".heading");
    if (heading) fill(heading, heading.firstChild, make("span", { className: "badge doubt" }, "Waiting…"));
  }

  async update() {
    const turn = this.#turn;
    const answer = await ask(this.file, { why: $("#why").checked });
    if (turn !== this.#turn) return; // A newer one is coming.
    this.element.ariaBusy = "false";
    this.#answeredBy = answer.task;
    const picture = this.element.querySelector("figure");
    fill(picture, picture.firstChild, subjectsView(answer));
    const { heatmap, shows, nearest } = answer;
    const title = `Heat map of what ${shows === "anomaly" ? "is unlike the good parts" : "spoke for the label"}`;
    fill(this.#heatmap, heatmap && make("img", { src: heatmap, alt: title, title }));
    fill(this.#body, answerView(answer, this.file.name), nearest?.length && nearestView(nearest));
    if (this.#taught) fill(this.#remark, ...this.#disagreement(answer));
  }

  #correction() {
    const label = classField({ placeholder: "It is…", ariaLabel: "Right class" });
    const task = make("select", { ariaLabel: "Expert" });
    const form = make("form", { className: "row" }, label, make("button", { className: "primary" }, "Teach"), task);
    const summary = make("summary", {}, "Relabel");
    const details = make("details", { className: "teaching" }, summary, form);
    details.ontoggle = () => {
      const option = ({ name }) => new Option(`Expert: ${name}`, name, false, name === task.value);
      const options = server.model.experts.map(option);
      fill(task, new Option("Expert: automatic", ""), ...options).hidden = options.length < 2;
      if (details.open && document.activeElement === summary) label.focus();
    };
    form.onsubmit = async (event) => {
      event.preventDefault();
      const name = nameIn(label);
      if (!name) return;
      this.#answeredBy ??= (await ask(this.file, { why: false })).task; // Its answer may not be in yet.
      const options = { task: task.value || taskOf(name, [this.#answeredBy]) };
      details.open = false;
      summary.focus();
      details.open = !(await this.#relabel(name, options));
    };
    return details;
  }

  async #relabel(label, options) {
    this.#taught = null;
    fill(this.#remark, `Waiting to learn ${quoted(label)}…`);
    const isDone = await teach([{ file: this.file, label }], options);
    if (isDone) this.#taught = { label, checksum: server.model.revisions.at(-1)?.checksum };
    fill(this.#remark, !isDone && `${quoted(label)} was not learned.`);
    askAbout([this]);
    return isDone;
  }

  // Why a correction has not turned the answer, and what would.
  #disagreement({ error, label, task, unknown }) {
    const { label: wanted, checksum } = this.#taught;
    const holders = expertsWith(wanted).map(({ name }) => name);
    const stands = holders.length && server.model.revisions.some((each) => each.checksum === checksum);
    if (error || !stands || (label === wanted && !unknown)) return [];
    const learned = `It was learned as ${quoted(wanted)}, but`;
    const more = `Teach more pictures of ${quoted(wanted)}`;
    if (label === wanted) return [`${learned} it is still unlike the others. ${more}.`];
    if (!holders.includes(task)) {
      const routed = `${learned} by the expert ${quoted(holders[0])}, and ${quoted(task)} answers for it.`;
      return [`${routed} ${more}, or relabel it with the expert ${quoted(task)}.`];
    }
    return [
      `${learned} one picture does not outweigh those of ${quoted(label)} that look like it. ${more}. `,
      "If those have the wrong name, ",
      button(`rename or merge ${quoted(label)}`, () => editClass(label, task), "quiet"),
    ];
  }
}

function nearestView(nearest) {
  const item = ({ label, picture }) => make("li", {}, make("img", { src: picture, alt: label, title: label }));
  const labels = nearest.map(({ label }) => label);
  const names = (new Set(labels).size > 1 ? labels : [labels[0]]).map((label) => make("span", {}, named(label)));
  const parts = [make("ul", {}, ...nearest.map(item)), make("p", { className: "facts" }, ...names)];
  return make("div", { className: "nearest" }, make("p", {}, "Nearest kept pictures"), ...parts);
}

$("#clear").onclick = () => {
  const pictures = clear();
  offerBack(`Cleared ${counted(pictures.length, "picture")}.`, () => addPictures(pictures));
};
$("#why").onchange = () => askAbout(cards);
$("#to-inbox").onclick = () => {
  const pictures = clear();
  showView("inbox");
  addToInbox(pictures);
};
onModelChange(() => {
  $("#why").parentElement.hidden = !canExplain();
  askAbout(cards);
});
