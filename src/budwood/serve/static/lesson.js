// The pictures that wait to be taught as one class.

import { $, counted, make, thumbnail } from "./dom.js";
import { teach } from "./jobs.js";

const examples = new Map(); // each file's list item

export function addExamples(files) {
  for (const file of files) {
    const options = { type: "button", title: `Remove ${file.name}`, onclick: () => drop([file]) };
    examples.set(file, make("li", {}, make("button", options, thumbnail(file))));
  }
  draw();
}

export async function teachLesson(event) {
  event.preventDefault();
  const files = [...examples.keys()];
  if (await teach(files, $("#label").value, $("#task").value.trim())) {
    drop(files);
    $("#label").value = "";
  }
}

function drop(files) {
  for (const file of files) examples.delete(file);
  draw();
}

function draw() {
  $("#examples").replaceChildren(...examples.values());
  $("#teach").disabled = !examples.size;
  $("#teach").textContent = examples.size ? `Teach ${counted(examples.size, "picture")}` : "Teach";
}
