// Long work on the server. The page's requests wait their turn, and show their progress.

import { get, isPassing, persistently, post } from "./api.js";
import { $, button, counted, listed, pause, percent, quoted } from "./dom.js";
import { putBack } from "./history.js";
import { clearWarnings, inform, tell, warn } from "./messages.js";
import { keptPictures, refresh, server } from "./server.js";
import { requireAccess } from "./token.js";

const POLL_MILLISECONDS = 250;
const MOST_UPLOADS = 5;

const titles = []; // of the work under way, then of what waits
let latest = Promise.resolve();
let progress = {};

export const isWorkWaiting = () => titles.length > 0;

// Resolves to whether the work was done. If it was not, the user is told why.
export function inTurn(title, work, { isAskedFor = true } = {}) {
  if (isAskedFor) clearWarnings(); // The user has seen them, and is trying again or moving on.
  titles.push(title);
  draw();
  return (latest = latest.then(async () => {
    try {
      await work();
      return true;
    } catch (error) {
      warn(`${title} did not finish. ${error.message}`);
      return false;
    } finally {
      await refresh();
      titles.shift();
      showStage("");
    }
  }));
}

// The key lets the server know a repeated request, so a lost answer never starts a job twice.
export async function perform(path, fields) {
  await requireAccess(showWait);
  const key = crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
  const address = `${path}${path.includes("?") ? "&" : "?"}key=${key}`;
  for (let uploads = 0; ; await pause(POLL_MILLISECONDS)) {
    let job = await persistently(() => get(`job?key=${key}`), showWait);
    if (!job && (await persistently(() => get("job"), showWait))?.state === "running") {
      showStage("Waiting for another change to end");
    } else if (!job) {
      showStage("Sending");
      job = await post(address, fields).catch((error) => {
        const isBusy = error.status === 409 || error.status === 503;
        if (!isBusy && (!isPassing(error) || ++uploads === MOST_UPLOADS)) throw error;
      });
    }
    if (job && hasEnded(job)) return refresh().then(() => job); // The page follows before it tells.
  }
}

// After a reload, or in a second tab.
export async function rejoin() {
  let job = await persistently(() => get("job"));
  if (job?.state !== "running") return;
  const follow = async () => {
    while (!hasEnded(job)) {
      await pause(POLL_MILLISECONDS);
      job = await persistently(() => get(`job?number=${job.number}`), showWait);
      if (!job) throw new Error("The server was restarted.");
    }
    inform(job.update?.notes.join(" "));
    announce(job.update ? outcome(job.update) : "The earlier change is done.", job);
  };
  inTurn("An earlier change", follow, { isAskedFor: false });
}

function hasEnded(job) {
  const { state, stage, done, total, error } = job;
  if (state === "failed") throw Object.assign(new Error(error), { job });
  showStage(total ? `${stage}, ${done} of ${total}` : stage, total && done / total);
  return state === "done";
}

export const change = (title, path, fields, news) =>
  inTurn(title, async () => announce(news, await perform(path, fields)));

export const redo = (checksum) => change("Redoing", `redo?checksum=${checksum}`, {}, "Redone.");

export const undo = (checksum) =>
  inTurn("Undoing", async () => {
    const [erased, kept] = [server.model.revisions.at(-1)?.erased, keptPictures()];
    await perform(`undo?checksum=${checksum}`);
    const loss = erased ? `, but for the ${counted(erased, "kept picture")} that it erased for good` : "";
    const held = kept > keptPictures() ? " The pictures that it kept stay on the server until the next change." : "";
    inform(""); // Its notes no longer hold.
    const [next] = server.model.undone;
    tell(`Undone${loss}.${putBack}${held}`, next && button("Redo", () => redo(next.checksum), "quiet"));
  });

// Undo steps back one revision, so it is not offered for work that took several jobs.
export function announce(news, { checksum }, ...laterJobs) {
  const canUndo = checksum && !laterJobs.length;
  tell(news, canUndo && button("Undo", () => undo(checksum), "quiet"));
}

export function outcome({ images, relabelled, already_learned, classes_added, grew, expert, revision, worse }, noun = "picture") {
  const added = classes_added.length === 1 ? "New class" : "New classes";
  return [
    images && `Learned ${counted(images, noun)}.`,
    relabelled && `Corrected ${counted(relabelled, noun)}.`,
    already_learned && `Knew ${counted(already_learned, noun)} already.`,
    classes_added.length && `${added}: ${listed(classes_added.map(quoted))}.`,
    grew && revision > 1 && `New expert: ${quoted(expert)}.`,
    gotWorse(worse),
  ]
    .filter(Boolean)
    .join(" ");
}

export function gotWorse(worse) {
  const fall = ({ label, before, after }) => `${quoted(label)} (${percent(before)} to ${percent(after)})`;
  return worse.length ? `Got worse: ${listed(worse.map(fall), 5)}.` : "";
}

const showWait = (error) => showStage(`${error.message} Trying again`);

function showStage(stage, share) {
  progress = { stage, share };
  draw();
}

function draw() {
  const [current, ...waiting] = titles;
  const { stage, share } = progress;
  $("#job").hidden = !current;
  const next = waiting.length ? `\nNext: ${listed(waiting, 3)}` : "";
  $("#job p").textContent = [current, stage].filter(Boolean).join(" · ") + next;
  if (share) $("#job progress").value = share;
  else $("#job progress").removeAttribute("value");
}
