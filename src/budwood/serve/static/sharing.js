// Task files: a friend's comes into the model, and one of ours goes out.

import { get, persistently } from "./api.js";
import { $, counted, download, fill, listed, quoted } from "./dom.js";
import { announce, inTurn, perform } from "./jobs.js";
import { inform, tell } from "./messages.js";
import { onModelChange, server } from "./server.js";

const dialog = $("#sharing-dialog");

onModelChange(({ experts }) => {
  const options = (select, words) => experts.map(({ name }) => new Option(words(name), name, false, name === select.value));
  fill($("#into"), new Option("A separate expert", ""), ...options($("#into"), (name) => `Part of ${quoted(name)}`));
  fill($("#packed"), ...options($("#packed"), (name) => name));
  offerAName();
});

function offerAName() {
  $("#guest-name").disabled = Boolean($("#into").value);
}

$("#into").onchange = offerAName;
$("#share").onclick = () => dialog.showModal();

// The form keeps its values until the task is in, so that a refusal can be mended.
$("#add-task").onsubmit = (event) => {
  event.preventDefault();
  dialog.close();
  const [[file], into] = [$("#task-file").files, $("#into").value || null];
  const task = (!into && $("#guest-name").value.trim()) || null;
  inTurn(`Adding ${file.name}`, async () => {
    const before = server.model;
    const job = await perform("add", { file, task, into });
    $("#add-task").reset();
    offerAName();
    const { experts } = server.model;
    const { name, classes, can_learn } = experts.find(({ name }) => name === into) ?? experts.at(-1);
    const doubled = into ? [] : classes.filter((each) => before.classes.includes(each));
    const notes = [
      doubled.length && `Another expert has ${listed(doubled.map(quoted))} too. If the two are of one domain, press Undo, and add the file as part of it.`,
      !can_learn && "It was not packed “Able to learn”, so it only answers.",
    ];
    inform(notes.filter(Boolean).join(" "));
    const news = into ? `Added the file to ${quoted(name)}, which now has` : `Added the expert ${quoted(name)}, with`;
    announce(`${news} ${counted(classes.length, "class")}.`, job);
  });
};

$("#pack").onsubmit = (event) => {
  event.preventDefault();
  dialog.close();
  const asked = { task: $("#packed").value, with_sums: $("#with-sums").checked };
  inTurn(`Packing ${quoted(asked.task)}`, async () => {
    const name = `${asked.task}.safetensors`;
    download(await persistently(() => get(`pack?${new URLSearchParams(asked)}`)), name);
    tell(`${name} is in your downloads.`);
  });
};
