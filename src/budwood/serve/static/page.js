// Sends pictures to the open tab, and keeps the page in step with the model.

import { addPictures } from "./answers.js";
import { takePicture } from "./camera.js";
import { $, pause } from "./dom.js";
import { chooseFiles, loose, onDrop } from "./files.js";
import { addToInbox, hasLabels } from "./inbox.js";
import { isWorkWaiting, rejoin } from "./jobs.js";
import { hasLesson, place, placeHere } from "./lesson.js";
import { refresh, server } from "./server.js";
import { askForToken } from "./token.js";
import { openView, showView, VIEWS } from "./views.js";

const POLL_MILLISECONDS = 2000;

const toOpenView = (toLesson) => (pictures) =>
  ({ teach: toLesson, try: addPictures, inbox: addToInbox })[openView()]?.(pictures);
const drawLock = () => ($("#unlock").hidden = !server.health.needs_token || Boolean(sessionStorage.token));

onDrop(document.documentElement, toOpenView(place));
document.onpaste = ({ clipboardData: { files } }) => files.length && toOpenView(placeHere)(loose(files));
$("#take").onclick = async () => toOpenView(placeHere)(loose([await takePicture()]));
$("#choose").onclick = () => chooseFiles(addPictures);
$("#fill-inbox").onclick = () => chooseFiles(addToInbox);
$("#unlock").onclick = askForToken;
document.addEventListener("unlocked", drawLock);
// The server holds none of these, so closing the tab would lose them.
addEventListener("beforeunload", (event) => (hasLesson() || hasLabels() || isWorkWaiting()) && event.preventDefault());

for (await refresh(); !server.model; await refresh()) await pause(POLL_MILLISECONDS);
const asked = VIEWS.find((view) => location.search === `?${view}`);
showView(server.health.teach ? (asked ?? (server.model.classes.length ? "try" : "teach")) : "try");
if (server.health.teach) rejoin();
for (;;) {
  drawLock();
  await pause(POLL_MILLISECONDS);
  if (!document.hidden) await refresh();
}
