// Sends pictures to the open tab, and keeps the page in step with the model.

import { addPictures } from "./answers.js";
import { addToBoxes, hasBoxes } from "./boxes.js";
import { takePicture } from "./camera.js";
import { $, pause } from "./dom.js";
import { chooseFiles, loose, onDrop, picturesIn } from "./files.js";
import { addToInbox, hasWaiting } from "./inbox.js";
import { isWorkWaiting, rejoin } from "./jobs.js";
import { hasLesson, placeNear } from "./lesson.js";
import { refresh, server } from "./server.js";
import "./sharing.js";
import { askForToken } from "./token.js";
import { openView, showView, VIEWS } from "./views.js";

const POLL_MILLISECONDS = 2000;

async function toOpenView(found, point) {
  const view = openView();
  if (view === "teach") placeNear(found, point);
  else ({ try: addPictures, inbox: addToInbox, boxes: addToBoxes })[view]?.(await picturesIn(found));
}

onDrop(document.documentElement, toOpenView);
document.onpaste = ({ clipboardData: { files } }) => files.length && toOpenView(loose(files));
$("#take").onclick = async () => toOpenView(loose([await takePicture()]));
$("#choose").onclick = () => chooseFiles(addPictures);
$("#fill-inbox").onclick = () => chooseFiles(addToInbox);
$("#fill-boxes").onclick = () => chooseFiles(addToBoxes);
$("#unlock").onclick = async () => (await askForToken()) && begin();
// The server holds none of these, so closing the tab would lose them.
addEventListener("beforeunload", (event) => (hasLesson() || hasWaiting() || hasBoxes() || isWorkWaiting()) && event.preventDefault());

const asked = VIEWS.find((view) => location.search === `?${view}`);

function begin() {
  const canTeach = server.health.teach && !server.isLocked;
  showView(canTeach ? (asked ?? (server.model.classes.length ? "try" : "teach")) : "try");
  if (canTeach) rejoin();
}

for (await refresh(); !server.model; await refresh()) await pause(POLL_MILLISECONDS);
begin();
if (server.health.teach && server.isLocked) $("#unlock").click();
for (;;) {
  await pause(POLL_MILLISECONDS);
  if (!document.hidden) await refresh();
}
