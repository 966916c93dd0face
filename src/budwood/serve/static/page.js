// Connects the controls, and keeps the page in step with the model.

import { addPictures, askAgain, clearPictures } from "./answers.js";
import { call } from "./api.js";
import { snapshot, switchCamera } from "./camera.js";
import { $, onChoice, onDrop, pause } from "./dom.js";
import { rejoin } from "./jobs.js";
import { addExamples, teachLesson } from "./lesson.js";
import { drawModel } from "./model.js";

const POLL_MILLISECONDS = 2000;
let drawn;

async function refresh() {
  let trouble = null;
  try {
    const { teach, needs_token, fault, revision } = await call("health");
    if (fault) trouble = `Still answering from revision ${revision}. ${fault}`;
    if (teach && !drawn) rejoin();
    document.body.classList.toggle("can-teach", teach);
    $("#token-field").hidden = !needs_token;
    const model = await call("info");
    if (JSON.stringify(model) !== drawn) {
      if (drawn) askAgain();
      drawModel(model);
      drawn = JSON.stringify(model);
    }
  } catch (error) {
    trouble ??= error.message;
  }
  Object.assign($("#trouble"), { hidden: !trouble, textContent: trouble });
}

onChoice($("#choose"), $("#pictures"), addPictures);
onChoice($("#add"), $("#example-files"), addExamples);
onDrop(document.documentElement, addPictures);
onDrop($("#lesson"), addExamples);
document.addEventListener("paste", (event) => addPictures([...event.clipboardData.files]));
document.addEventListener("job-ended", refresh);
$("#clear").onclick = clearPictures;
$("#camera-switch").onclick = switchCamera;
$("#keep").onclick = async () => addPictures([await snapshot()]);
$("#collect").onclick = async () => addExamples([await snapshot()]);
$("#lesson").onsubmit = teachLesson;
$("#dismiss").onclick = () => ($("#job").hidden = true);

for (;;) {
  if (!document.hidden) await refresh();
  await pause(POLL_MILLISECONDS);
}
