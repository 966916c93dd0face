// Pictures from the disk, chosen or dropped. Each comes as its file and the folders above it.

import { $, counted, listed, quoted } from "./dom.js";
import { warn } from "./messages.js";

const isClutter = (name) => /^(\.|__MACOSX$|thumbs\.db$|desktop\.ini$)/i.test(name);
const isTraining = (name) => /^train(ing)?$/i.test(name);
const isSplit = (name) => isTraining(name) || /^(val|valid|validation|test|testing)$/i.test(name);
// A browser has no type for some formats that the server reads.
const isImage = ({ type, name }) =>
  type.startsWith("image/") || /\.(hei[cf]|hif|avif|mpo|p[bgnp]m|tiff?)$/i.test(name);

export const loose = (files) => [...files].map((file) => ({ file, folders: [] }));

export const chooseFiles = (take) => choose($("#file-chooser"), take);
export const chooseFolder = (take) => choose($("#folder-chooser"), take);

function choose(input, take) {
  input.onchange = () => {
    const foldersOf = (file) => file.webkitRelativePath.split("/").slice(0, -1);
    take(sifted([...input.files].map((file) => ({ file, folders: foldersOf(file) }))));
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
      return entry?.isDirectory ? filesIn(entry, []) : loose([item.getAsFile()]);
    });
    if (items.length) take(sifted((await Promise.all(found)).flat()));
    else warn("That was no file. Save the picture first, or copy it and paste it here.");
  };
}

async function filesIn(entry, folders) {
  const settled = (start) => new Promise((got, failed) => start(got, failed));
  try {
    if (entry.isFile) return [{ file: await settled(entry.file.bind(entry)), folders }];
    const [reader, found] = [entry.createReader(), []];
    for (let some; (some = await settled(reader.readEntries.bind(reader))).length; ) {
      const inner = some.filter(({ name }) => !isClutter(name));
      found.push(await Promise.all(inner.map((each) => filesIn(each, [...folders, entry.name]))));
    }
    return found.flat(2);
  } catch {
    warn(`${[...folders, entry.name].join("/")} cannot be read.`);
    return [];
  }
}

// A file that was given by itself goes to the server, which judges it by its content.
function sifted(found) {
  const pathOf = ({ file, folders }) => [...folders, file.name].join("/");
  const isPicture = ({ file, folders }) => !folders.length || isImage(file);
  const visible = found.filter(({ file, folders }) => ![...folders.slice(1), file.name].some(isClutter));
  const others = visible.filter((each) => !isPicture(each)).map(pathOf);
  if (others.length) warn(`Passed over ${counted(others.length, "file")} with no picture: ${listed(others)}.`);
  else if (!visible.length) warn("There are no pictures in that folder.");
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  return visible.filter(isPicture).sort((a, b) => inOrder(pathOf(a), pathOf(b)));
}

// Files by their class folder's name, or by "" for those that are in none.
export function byClass(pictures) {
  const tops = [...new Set(pictures.map(({ folders }) => folders[0]))];
  const isDeep = pictures.some(({ folders }) => folders.length > 1);
  const within = (top) =>
    pictures
      .filter(({ folders }) => folders[0] === top)
      .map(({ file, folders }) => ({ file, folders: folders.slice(1) }));
  if (isDeep && tops.length === 1) return byClass(within(tops[0]));
  const training = tops.find(isTraining);
  if (isDeep && training && tops.every(isSplit)) {
    warn(`Took the folder ${quoted(training)} alone. The others are for testing.`);
    return byClass(within(training));
  }
  return new Map(tops.map((top) => [top ?? "", within(top).map(({ file }) => file)]));
}

// A request fails as if the network had when a file in its body has gone from the disk.
export async function vanished(files) {
  const gone = [];
  for (const [index, file] of files.entries()) {
    const error = "it has been moved, changed or deleted";
    await file.slice(0, 1).arrayBuffer().catch(() => gone.push({ index, path: file.name, error }));
  }
  return gone;
}
