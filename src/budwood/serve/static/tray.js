// The pictures that wait to be taught as one class.

import { isRecording, toggleRecording } from "./camera.js";
import { button, classField, counted, enlarger, fill, make, named, quoted, thumbnail, withArrowKeys } from "./dom.js";
import { chooseFiles, onDrop } from "./files.js";
import { expertsWith } from "./server.js";

const THUMBNAILS_SHOWN = 48;

export class Tray {
  // Each is a `file`, and may have a `fault`, a `doubt` with a `suggested` class, or `isSent`.
  pictures = [];
  expert = null; // if it was opened from that expert's class
  #showsAll = false;
  #tiles = new WeakMap();
  #facts = make("p", { className: "muted" });
  #thumbnails = withArrowKeys(make("ul", { className: "thumbnails" }));
  #marked = make("ul", { className: "marked" });
  record = button("Record", () => toggleRecording(this));

  // `lesson` places dropped pictures, moves and removes, and hears of every change.
  constructor(lesson) {
    this.lesson = lesson;
    this.field = classField({ placeholder: "Name of the class", ariaLabel: "Class" });
    this.field.oninput = () => this.draw();
    this.good = make("input", { type: "checkbox", onchange: () => lesson.onlyGood(this) });
    const title = "The model learns what these look like, and flags whatever differs.";
    this.choose = button("Add pictures", () => chooseFiles((pictures) => lesson.place(pictures, this)));
    this.element = make(
      "li",
      { className: "tray panel" },
      make("div", { className: "row" }, this.field, this.choose, this.record),
      this.#thumbnails,
      this.#marked,
      make(
        "div",
        { className: "row" },
        this.#facts,
        make("label", { className: "check", title }, this.good, "Good parts"),
        button("Remove", () => lesson.remove(this), "quiet"),
      ),
    );
    onDrop(this.element, (pictures) => lesson.place(pictures, this));
  }

  get label() {
    return this.field.value.trim().normalize();
  }

  set label(name) {
    this.field.value = name;
    this.draw();
  }

  get ready() {
    return this.pictures.filter(({ fault, isSent }) => !fault && !isSent);
  }

  add(pictures) {
    this.pictures = this.pictures.concat(pictures);
    this.draw();
  }

  remove(picture) {
    const place = this.pictures.filter(isPlain).indexOf(picture);
    this.pictures = this.pictures.filter((each) => each !== picture);
    this.draw();
    const left = [...this.#thumbnails.querySelectorAll("button")];
    (this.#marked.querySelector("button") ?? left[place] ?? left.at(-1) ?? this.choose).focus();
  }

  draw() {
    const plain = this.pictures.filter(isPlain);
    const shown = this.#showsAll ? plain : plain.slice(-THUMBNAILS_SHOWN);
    const showAll = () => {
      this.#showsAll = true;
      this.draw();
      this.#thumbnails.querySelector("button").focus();
    };
    const more = plain.length - shown.length;
    const rest = more && make("li", {}, button(`+${more}`, showAll));
    fill(this.#thumbnails, rest, ...shown.map((picture) => this.#tile(picture)));
    fill(this.#marked, ...this.pictures.filter((each) => !isPlain(each)).map((each) => this.#mark(each)));
    const count = this.pictures.length;
    const holders = expertsWith(this.label);
    const isGood = holders.some(({ normal }) => normal === this.label);
    this.good.parentElement.hidden = isGood;
    this.#facts.textContent = [
      count ? counted(count, "picture") : "Drop pictures or a folder here",
      this.label && (holders.length ? `adds to ${isGood ? "the good parts" : "an old class"}` : "a new class"),
    ]
      .filter(Boolean)
      .join(" · ");
    this.record.textContent = isRecording(this) ? "Recording…" : "Record";
    this.record.className = isRecording(this) ? "danger" : "";
    this.lesson.changed();
  }

  #tile(picture) {
    if (!this.#tiles.has(picture)) {
      const remove = button(thumbnail(picture.file), () => this.remove(picture));
      remove.title = remove.ariaLabel = `Remove ${picture.file.name}`;
      this.#tiles.set(picture, make("li", {}, remove));
    }
    this.#tiles.get(picture).firstChild.disabled = Boolean(picture.isSent);
    return this.#tiles.get(picture);
  }

  #mark(picture) {
    const { file, fault, doubt, suggested } = picture;
    const keep = () => {
      picture.doubt = null;
      this.draw();
      (this.#marked.querySelector("button") ?? this.choose).focus();
    };
    const move = () => {
      this.lesson.trayFor(suggested).add([{ file }]);
      this.remove(picture);
    };
    return make(
      "li",
      { className: "row" },
      enlarger(file),
      make("p", {}, make("strong", {}, named(file.name)), make("br"), fault ?? doubt),
      !fault && suggested && button(`Move to ${quoted(suggested)}`, move, "quiet"),
      !fault && button("Keep it here", keep, "quiet"),
      button("Remove", () => this.remove(picture), "quiet"),
    );
  }
}

const isPlain = ({ fault, doubt }) => !fault && !doubt;
