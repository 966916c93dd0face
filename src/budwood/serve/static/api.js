// Requests to the server, which outlast a short loss of the network or a full queue.

import { pause } from "./dom.js";

const RETRY_MILLISECONDS = 1000;
const PROXY_FAILURES = [502, 504];
const MOST_FILES = 999;
const BYTES_AROUND_A_FILE = 5000; // Its headers and its label.

const refusal = (message, details) => Object.assign(new Error(message), details);
export const isPassing = ({ isOffline, status }) => isOffline || status === 408 || status === 503;

const bearing = (token) => (token ? { Authorization: `Bearer ${token}` } : {});

export const get = (path, token = sessionStorage.token) => send(path, { headers: bearing(token) });

export function postJson(path, value) {
  const headers = { ...bearing(sessionStorage.token), "Content-Type": "application/json" };
  return send(path, { method: "POST", headers, body: JSON.stringify(value) });
}

export async function post(path, fields = {}) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) body.append(name, value);
  }
  const isEmpty = body.keys().next().done;
  try {
    return await send(path, { method: "POST", headers: bearing(sessionStorage.token), body: isEmpty ? null : body });
  } catch (error) {
    const unreadable = error.isOffline ? await vanished(body.getAll("file")) : [];
    if (!unreadable.length) throw error;
    throw refusal(`${unreadable[0].path} cannot be read: ${unreadable[0].error}.`, { unreadable });
  }
}

// A request fails as if the network had when a file in its body has gone from the disk.
async function vanished(files) {
  const gone = [];
  for (const [index, file] of files.entries()) {
    const error = "it has been moved, changed or deleted";
    await file.slice(0, 1).arrayBuffer().catch(() => gone.push({ index, path: file.name, error }));
  }
  return gone;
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
  const name = response.headers.get("Content-Disposition")?.match(/filename="(.*)"/)?.[1];
  if (response.ok) return name ? new File([answer], name) : answer;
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
// Copies of a file stay together, or a second label would count as a correction of the first.
export function inParts(pictures, mostBytes) {
  const weight = (some) => some.reduce((sum, { file }) => sum + file.size + BYTES_AROUND_A_FILE, 0);
  const copies = [...Map.groupBy(pictures, ({ file }) => `${file.size} ${file.name}`).values()];
  const fits = (part) => part.length <= MOST_FILES && weight(part) <= mostBytes;
  const hands = copies.flatMap((same) => (fits(same) ? [same] : same.map((picture) => [picture])));
  for (let count = Math.ceil(pictures.length / MOST_FILES); ; count++) {
    const parts = Array.from({ length: count }, () => []);
    hands.forEach((hand, place) => parts[place % count].push(...hand));
    if (parts.every((part) => part.length === 1 || fits(part))) return parts;
  }
}
