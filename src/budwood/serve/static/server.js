// What the page knows of the server and its model, kept fresh.

import { get } from "./api.js";
import { $ } from "./dom.js";
import { inPageWords } from "./messages.js";

const NO_MODEL = { revision: 0, classes: [], experts: [], promises: [], revisions: [] };
const listeners = [];

// While it is locked, the page lacks the token, and knows only the model's revision.
export const server = { health: null, model: null, isLocked: false };
export const onModelChange = (listener) => listeners.push(listener);
export const keptPictures = () => server.model.experts.reduce((sum, { kept }) => sum + kept, 0);
export const hasFinder = () => server.model.finder_classes?.length > 0;
export const expertsWith = (label) => server.model.experts.filter(({ classes }) => classes.includes(label));

// A task that the user named takes in unusual pictures only when told to. To pick one of its classes
// is to tell it. The model's own experts, such as "expert-1", need no telling.
export function taskOf(label, experts = server.model.experts.map(({ name }) => name)) {
  const [holder, other] = expertsWith(label).filter(({ name }) => experts.includes(name));
  return holder && !other && !/^expert-\d+$/.test(holder.name) ? holder.name : null;
}

// One at a time, so that a late answer cannot bring back an old revision.
let refreshed = Promise.resolve();
export const refresh = () => (refreshed = refreshed.then(read));

async function read() {
  let trouble = null;
  try {
    const { fault, revision, teach, notes, needs_token, redo } = (server.health = await get("health"));
    $("#cautions").textContent = inPageWords(notes.join(" "));
    if (fault) trouble = `Still answering from revision ${revision}. ${fault}`;
    const forgetToken = (error) => {
      if (error.status !== 401) throw error;
      delete sessionStorage.token;
    };
    const isLocked = () => needs_token && !sessionStorage.token;
    const info = revision && !isLocked() && (await get("info").catch(forgetToken));
    server.isLocked = isLocked();
    const undone = redo ? [{ revision: 1, summary: "the first lesson", checksum: redo }] : [];
    const model = info || { ...NO_MODEL, revision, undone, isLocked: server.isLocked };
    document.body.classList.toggle("is-locked", server.isLocked);
    document.body.classList.toggle("can-teach", teach && !server.isLocked);
    if (JSON.stringify(model) !== JSON.stringify(server.model)) {
      server.model = model;
      document.body.classList.toggle("has-model", model.classes.length > 0);
      for (const listener of listeners) listener(model);
    }
  } catch (error) {
    trouble ??= error.message;
  }
  if ($("#trouble").textContent !== (trouble ?? "")) $("#trouble").textContent = trouble;
  $("#trouble").hidden = !trouble;
}
