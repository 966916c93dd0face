// The webcam: answered live, and recorded into a class.

import { answerView, ask, canAnswer } from "./answer.js";
import { $, fill, make, pause, quoted } from "./dom.js";
import { subjectsView } from "./drawing.js";
import { warn } from "./messages.js";

const PAUSE_MILLISECONDS = 300;
const FRAMES_IN_A_RECORDING = 30;
const video = $("#camera video");
let frames = 0;
let recording = null;

export async function snapshot() {
  const canvas = make("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  return new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.92));
}

export const takePicture = async () =>
  new File([await snapshot()], `webcam-${++frames}.jpg`, { type: "image/jpeg" });

export const isRecording = (owner) => recording?.owner === owner;

export function stopRecording(owner = recording?.owner) {
  if (!recording || !isRecording(owner)) return;
  const hadFocus = document.activeElement === $("#stop");
  recording = null;
  $("#camera").classList.remove("recording");
  owner.draw();
  if (hadFocus) owner.record.focus();
}

// `owner` is the tray that gets the frames.
export async function toggleRecording(owner) {
  if (isRecording(owner)) return stopRecording();
  stopRecording();
  if (!video.srcObject) await switchCamera();
  const ours = (recording = { owner });
  $("#camera").classList.add("recording");
  $("#stop").focus({ preventScroll: true });
  for (let count = 1; count <= FRAMES_IN_A_RECORDING && recording === ours && video.srcObject; count++) {
    const into = owner.label ? ` ${quoted(owner.label)}` : "";
    $("#recording strong").textContent = `Recording${into}: ${count} of ${FRAMES_IN_A_RECORDING}`;
    const file = await takePicture();
    if (recording === ours) owner.add([{ file, isRecorded: true }]);
    await pause(PAUSE_MILLISECONDS);
  }
  if (recording === ours) stopRecording();
}

$("#stop").onclick = () => stopRecording();

let switching = null;
const switchCamera = () => (switching ??= toggle().finally(() => (switching = null)));
$("#camera-switch").onclick = switchCamera;

async function toggle() {
  try {
    await (video.srcObject ? stop() : start());
  } catch (error) {
    stop();
    warn(`The webcam did not start: ${error.message}`);
  }
  $("#camera-switch").ariaPressed = String(Boolean(video.srcObject));
  $("#camera").hidden = !video.srcObject;
}

async function start() {
  if (!navigator.mediaDevices) throw new Error("a browser allows it only on localhost or HTTPS.");
  // On a phone, the camera at the back is the one that faces the things to be taught.
  video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  await video.play();
  answerLive(video.srcObject);
}

function stop() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  video.srcObject = null;
}

async function answerLive(stream) {
  while (video.srcObject === stream) {
    const canAsk = !document.hidden && !recording && canAnswer();
    const answer = canAsk && (await ask(await snapshot()));
    fill($("#live"), answer && answerView(answer));
    fill($("#live-boxes"), answer && subjectsView(answer));
    await pause(PAUSE_MILLISECONDS);
  }
}
