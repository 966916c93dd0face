// Files from the disk, chosen or dropped. Each is a `file` and, if it came in a folder, its `path`.

import { persistently, postJson } from "./api.js";
import { $ } from "./dom.js";
import { inform, warn } from "./messages.js";
import { server } from "./server.js";

export const loose = (files) => [...files].map((file) => ({ file }));

export const chooseFiles = (take) => choose($("#file-chooser"), take);
export const chooseFolder = (take) => choose($("#folder-chooser"), take);

function choose(input, take) {
  input.onchange = () => {
    take([...input.files].map((file) => ({ file, path: file.webkitRelativePath })));
    input.value = "";
  };
  input.click();
}

export function onDrop(zone, take) {
  const handle = (event) => {
    event.preventDefault();
    event.stopPropagation();
    zone.classList.toggle("dragging", event.type === "dragover");
  };
  zone.ondragover = zone.ondragleave = handle;
  zone.ondrop = async (event) => {
    handle(event);
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    const found = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry) : loose([item.getAsFile()]);
    });
    if (items.length) take((await Promise.all(found)).flat(), event);
    else warn("That was no file. Save the picture first, or copy it and paste it here.");
  };
}

async function filesIn(entry) {
  const settled = (start) => new Promise((got, failed) => start(got, failed));
  const path = entry.fullPath.slice(1);
  try {
    if (entry.isFile) return [{ file: await settled(entry.file.bind(entry)), path }];
    const [reader, found] = [entry.createReader(), []];
    for (let some; (some = await settled(reader.readEntries.bind(reader))).length; ) {
      found.push(await Promise.all(some.map(filesIn)));
    }
    return found.flat(2);
  } catch {
    warn(`${path} cannot be read.`);
    return [];
  }
}

// The server reads a folder as the commands do. With `into`, all its pictures are of that class.
export async function readFolders(found, into = null) {
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  const files = found.toSorted((a, b) => inOrder(a.path, b.path));
  const drop = { paths: files.map(({ path }) => path), into, contents: into ? {} : await labelFiles(files) };
  const { labels, notes } = await persistently(() => postJson("folder", drop));
  const pictures = files.map(({ file }, place) => ({ file, label: labels[place] })).filter(({ label }) => label);
  if (!pictures.length) throw new Error(["There are no pictures in that folder.", ...notes].join(" "));
  return { pictures, notes };
}

// Any file that is no picture may hold labels. The smallest go first, while a request has room.
async function labelFiles(files) {
  const isCandidate = ({ file, path }) => !/^(image|video|audio)\//.test(file.type) && !/(^|\/)\./.test(path);
  const contents = {};
  let room = server.health.upload_bytes / 2;
  for (const { file, path } of files.filter(isCandidate).sort((a, b) => a.file.size - b.file.size)) {
    if ((room -= file.size) < 0) break;
    const reader = new FileReader();
    await new Promise((done) => Object.assign(reader, { onloadend: done }).readAsDataURL(file));
    contents[path] = reader.result?.split(",")[1] ?? "";
  }
  return contents;
}

// The pictures that `read` finds in the folders. A refusal and any notes go to the user.
export async function fromFolders(found, read = (files) => readFolders(files, "pictures")) {
  const files = found.filter(({ path }) => path);
  if (!found.length) warn("There are no pictures in that folder.");
  try {
    const { pictures = [], notes } = files.length ? await read(files) : {};
    if (notes) inform(notes.join(" "));
    return pictures;
  } catch (error) {
    warn(error.message);
    return [];
  }
}

// A file that was given by itself goes to the server, which judges it by its content.
export const givenAlone = (found) => found.filter(({ path }) => !path);
export const picturesIn = async (found) => [...givenAlone(found), ...(await fromFolders(found))];
