import { pause } from "./dom.js";

export async function call(path, options = {}) {
  const response = await fetch(path, options).catch(async () => {
    await Promise.all((options.body?.getAll("file") ?? []).map(requireReadable));
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

// A fetch fails in the same way when a file in its body has gone from the disk.
const requireReadable = (file) =>
  file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. It may have been moved or deleted.`);
  });

export async function predict(file) {
  const body = new FormData();
  body.append("file", file);
  for (;;) {
    try {
      return await call("predict?top=3", { method: "POST", body });
    } catch (error) {
      if (error.status !== 503) throw error;
      await pause(1000);
    }
  }
}
