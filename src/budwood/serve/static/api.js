// Requests to the server, which outlast a short loss of the network or a full queue.

import { pause } from "./dom.js";
import { vanished } from "./files.js";

const RETRY_MILLISECONDS = 1000;
const PROXY_FAILURES = [502, 504];
const MOST_FILES = 999;
const BYTES_AROUND_A_FILE = 5000; // Its headers and its label.

const refusal = (message, details) => Object.assign(new Error(message), details);
export const isPassing = ({ isOffline, status }) => isOffline || status === 408 || status === 503;

const bearing = (token) => (token ? { Authorization: `Bearer ${token}` } : {});

export const get = (path) => send(path, { headers: bearing(sessionStorage.token) });

export async function post(path, fields = {}, token = sessionStorage.token) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) body.append(name, value);
  }
  const isEmpty = body.keys().next().done;
  try {
    return await send(path, { method: "POST", headers: bearing(token), body: isEmpty ? null : body });
  } catch (error) {
    const unreadable = error.isOffline ? await vanished(body.getAll("file")) : [];
    if (!unreadable.length) throw error;
    throw refusal(`${unreadable[0].path} cannot be read: ${unreadable[0].error}.`, { unreadable });
  }
}

async function send(path, options) {
  const offline = () => {
    throw refusal("The server cannot be reached.", { isOffline: true });
  };
  const response = await fetch(path, options).catch(offline);
  if (PROXY_FAILURES.includes(response.status)) offline();
  if (response.status === 204) return null;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = await (isJson ? response.json() : response.blob()).catch(offline);
  if (response.ok) return answer;
  const { error = inPlainWords(response.status), path: file, unreadable } = answer;
  throw refusal(file ? `${file}: ${error}` : error, { status: response.status, unreadable });
}

// The server's own refusals come with their cause.
const inPlainWords = (status) =>
  status === 413
    ? "A proxy in front of the server allows no upload so large. Send fewer pictures at once, or raise its limit."
    : `The server answered with status ${status}.`;

export async function persistently(request, onWait = () => {}) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (!isPassing(error)) throw error;
      onWait(error);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

// As few parts as one request each can carry. They are dealt in turn, so each has every class.
export function inParts(pictures, mostBytes) {
  const weight = (some) => some.reduce((sum, { file }) => sum + file.size + BYTES_AROUND_A_FILE, 0);
  const fits = (part) => part.length === 1 || weight(part) <= mostBytes;
  for (let count = Math.ceil(pictures.length / MOST_FILES); ; count++) {
    const parts = Array.from({ length: count }, () => []);
    pictures.forEach((picture, place) => parts[place % count].push(picture));
    if (parts.every(fits)) return parts;
  }
}
