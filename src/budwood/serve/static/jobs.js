// Starts a change to the model, and shows its progress and outcome.

import { call } from "./api.js";
import { $, counted, pause } from "./dom.js";

const POLL_MILLISECONDS = 200;

export function teach(files, label, task) {
  const body = new FormData();
  for (const file of files) body.append("file", file);
  body.append("label", label);
  if (task) body.append("task", task);
  return change("teach", body);
}

export const undo = (checksum) => change(`undo?checksum=${checksum}`);

// Resolves to whether the job was done.
async function change(path, body) {
  show("running", "Sending");
  const token = $("#token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return follow(call(path, { method: "POST", body, headers }));
}

// After a reload, or in a second tab.
export async function rejoin() {
  const job = await call("job");
  if (job?.state === "running") await follow(job);
}

async function follow(started) {
  try {
    let job = await started;
    const { number } = job;
    while (job.state === "running") {
      show("running", job.total ? `${job.stage}: ${job.done} of ${job.total}` : job.stage, job);
      await pause(POLL_MILLISECONDS);
      job = await call("job");
      if (job?.number !== number) throw new Error("Lost track of the change: see the revisions.");
    }
    if (job.error) throw new Error(job.error);
    show("done", job.update ? outcome(job.update) : "Undone.", job);
    return true;
  } catch (error) {
    const lacksToken = error.status === 401;
    show("failed", lacksToken ? "Enter the server's token, then try again." : error.message);
    if (lacksToken) $("#token").focus();
    return false;
  } finally {
    document.dispatchEvent(new Event("job-ended"));
  }
}

function outcome({ images, relabelled, already_learned, classes_added, grew, expert, notes }) {
  return [
    images && `Learned ${counted(images, "picture")}.`,
    relabelled && `Corrected ${counted(relabelled, "picture")}.`,
    already_learned && `Knew ${counted(already_learned, "picture")} already.`,
    ...classes_added.map((name) => `New class: “${name}”.`),
    grew && `New expert: “${expert}”.`,
    ...notes,
  ]
    .filter(Boolean)
    .join(" ");
}

function show(state, text, { done, total, checksum } = {}) {
  Object.assign($("#job"), { hidden: false, className: state });
  $("#job p").textContent = text;
  if (total) $("#job progress").value = done / total;
  else $("#job progress").removeAttribute("value");
  $("#undo-job").hidden = !checksum;
  $("#undo-job").onclick = () => undo(checksum);
}
