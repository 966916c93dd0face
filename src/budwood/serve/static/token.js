// Asks for the server's token, and holds it until the tab closes.

import { get, persistently, post } from "./api.js";
import { $ } from "./dom.js";
import { refresh } from "./server.js";

const dialog = $("#token-dialog");

// Before any upload, since a browser may report a refusal in mid-upload as a lost connection.
export async function requireAccess(onWait) {
  try {
    await persistently(() => post("access"), onWait);
  } catch (error) {
    if (error.status !== 401) throw error;
    delete sessionStorage.token;
    if (!(await askForToken())) throw new Error("It needs the server's token.");
  }
}

export async function askForToken() {
  $("#token").value = $("#token-fault").textContent = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  return Boolean(sessionStorage.token);
}

$("#token-form").onsubmit = async (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error("That token is wrong: one has no spaces or accents.");
    await get("info", token).catch((error) => {
      if (error.status !== 422) throw error; // A new model has nothing to describe yet.
    });
    sessionStorage.token = token;
    await refresh();
    dialog.close();
  } catch (error) {
    $("#token-fault").textContent = error.message;
    $("#token").select();
  }
};
