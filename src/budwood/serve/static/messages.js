// What the page tells the user. News gives way to later news or another tab, a notice to a later
// notice, and a warning to the next try.

import { $, button, make } from "./dom.js";

// The server words its advice for the command line.
const CONTROLS = {
  "--keep": "“Keep pictures”",
  "--refit": "“Start again”",
  "--task": "“Expert”",
  "--normal": "“Good parts”",
  "--merge": "“Merge”",
  "--with-sums": "“Able to learn”",
  "`rename --merge`": "“Merge”, under “Classes”",
  "`learn`": "“Teach”",
  "`adapt`": "the inbox's “Adapt”",
  "`evaluate`": "“Test”",
  "`undo`": "“Undo”",
  "`unknown`": "“Unknown”",
  "give `learn` --force": "press OK",
  "Calibrate it again": "Promise it again, under “Teach”",
};

// Quoted names are matched too, so that nothing within one is reworded.
const ADVICE = /(?<!\w)'[^']*'|“[^”]*”|`[^`]+`|(?<!\S)--[a-z-]+|Calibrate it again|give `learn` --force/g;

export const inPageWords = (text) =>
  text.replace(ADVICE, (words) => CONTROLS[words] ?? (words.startsWith("--") ? `the command's ${words}` : words));

export const clearNews = () => $("#messages .news")?.remove();

export function tell(text, ...actions) {
  clearNews();
  show("news", text, actions);
}

export function inform(text) {
  $("#messages .notice")?.remove();
  if (text) show("notice", text, []);
}

// For what was cleared away. A webcam's pictures exist nowhere else.
export const offerBack = (text, bringBack) => tell(text, button("Bring back", bringBack, "quiet"));

export function warn(text) {
  for (const earlier of $("#messages").querySelectorAll(".warning")) {
    if (earlier.firstChild.textContent === inPageWords(text)) earlier.remove();
  }
  show("warning", text, []);
}

export function clearWarnings() {
  for (const warning of $("#messages").querySelectorAll(".warning")) warning.remove();
}

function show(kind, text, actions) {
  const words = make("p", {}, inPageWords(text));
  const message = make("div", { className: `message ${kind}` }, words, ...actions);
  message.append(button("Close", null, "quiet"));
  message.onclick = ({ target }) => target.matches("button") && message.remove();
  $("#messages").append(message);
  $("#messages").scrollTop = message.offsetTop;
}
