// The webcam, answered live.

import { answerFor } from "./answers.js";
import { $, make, pause } from "./dom.js";

const PAUSE_MILLISECONDS = 300;
const video = $("#camera video");

export async function switchCamera() {
  const button = $("#camera-switch");
  button.disabled = true;
  try {
    await (video.srcObject ? stop() : start());
  } catch (error) {
    stop();
    $("#drop p").textContent = `The webcam did not start: ${error.message}`;
  }
  button.disabled = false;
  button.textContent = video.srcObject ? "Stop the webcam" : "Use the webcam";
  $("#camera").hidden = !video.srcObject;
}

export async function snapshot() {
  const canvas = make("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.92));
  return new File([blob], "webcam.jpg", { type: "image/jpeg" });
}

async function start() {
  if (!navigator.mediaDevices) throw new Error("a browser allows it only on localhost or HTTPS.");
  video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
  await video.play();
  answerLive(video.srcObject);
}

function stop() {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  video.srcObject = null;
}

async function answerLive(stream) {
  while (video.srcObject === stream) {
    if (!document.hidden) $("#live").replaceChildren(await answerFor(await snapshot()));
    await pause(PAUSE_MILLISECONDS);
  }
}
