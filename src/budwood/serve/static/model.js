// The classes, experts and revisions.

import { $, counted, make, named } from "./dom.js";
import { undo } from "./jobs.js";

const CLASSES_SHOWN = 60;

export function drawModel({ revision, backbone, method, image_size, classes, experts, revisions }) {
  $("#summary").textContent = [
    `${counted(classes.length, "class")} in ${counted(experts.length, "expert")}`,
    `${backbone ?? method} at ${image_size} px`,
    `revision ${revision}`,
  ].join(" · ");
  $("#experts").replaceChildren(...experts.map(expertView));
  $("#revisions").replaceChildren(...revisions.map(revisionView).reverse());
  $("#classes").replaceChildren(...classes.map((value) => make("option", { value })));
  $("#tasks").replaceChildren(...experts.map(({ name }) => make("option", { value: name })));
  $("#undo").disabled = revisions.length < 2;
  const { summary, checksum } = revisions.at(-1);
  const question = `Undo revision ${revision} (${summary})? It cannot be brought back.`;
  $("#undo").onclick = () => confirm(question) && undo(checksum);
}

function expertView({ name, adapter, classes, images, inference_bytes }) {
  const size = `${Math.ceil(inference_bytes / 1000).toLocaleString("en")} kB`;
  const facts = [counted(images, "picture"), adapter, size].join(" · ");
  const chips = (names) => names.map((name) => named(name, "chip"));
  const list = make("div", { className: "chips" }, ...chips(classes.slice(0, CLASSES_SHOWN)));
  if (classes.length > CLASSES_SHOWN) {
    const onclick = () => list.replaceChildren(...chips(classes));
    list.append(make("button", { className: "quiet", onclick }, `all ${classes.length}`));
  }
  const heading = make("h3", {}, named(name));
  const row = make("div", { className: "heading" }, heading, make("p", { className: "muted" }, facts));
  return make("li", {}, row, list);
}

const revisionView = ({ revision, summary }) =>
  make("li", {}, make("span", {}, String(revision)), named(summary));
