// What the page knows of the server and its model, kept fresh.

import { get } from "./api.js";
import { $ } from "./dom.js";
import { inPageWords } from "./messages.js";

const NO_MODEL = { revision: 0, classes: [], experts: [], promises: [], revisions: [] };
const listeners = [];

export const server = { health: null, model: null };
export const onModelChange = (listener) => listeners.push(listener);
export const expertsWith = (label) => server.model.experts.filter(({ classes }) => classes.includes(label));

// One at a time, so that a late answer cannot bring back an old revision.
let refreshed = Promise.resolve();
export const refresh = () => (refreshed = refreshed.then(read));

async function read() {
  let trouble = null;
  try {
    const { fault, revision, teach, notes } = (server.health = await get("health"));
    document.body.classList.toggle("can-teach", teach);
    $("#cautions").textContent = inPageWords(notes.join(" "));
    if (fault) trouble = `Still answering from revision ${revision}. ${fault}`;
    const model = revision ? await get("info") : NO_MODEL;
    if (JSON.stringify(model) !== JSON.stringify(server.model)) {
      server.model = model;
      document.body.classList.toggle("has-model", revision > 0);
      for (const listener of listeners) listener(model);
    }
  } catch (error) {
    trouble ??= error.message;
  }
  if ($("#trouble").textContent !== (trouble ?? "")) $("#trouble").textContent = trouble;
  $("#trouble").hidden = !trouble;
}
