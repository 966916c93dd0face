export const $ = (selector) => document.querySelector(selector);

// Strings among the children become text nodes, so a name is never read as markup.
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// Isolated, so that a right-to-left name cannot reorder the words around it.
export const named = (name, className = "") => make("bdi", { className, title: name }, name);

export function counted(count, noun) {
  const plural = noun + (noun.endsWith("s") ? "es" : "s");
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// The server reads formats, such as HEIC, that a browser may not show: those keep their name.
export function thumbnail(file) {
  const image = make("img", { alt: file.name, src: URL.createObjectURL(file) });
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  return image;
}

export function onChoice(button, input, take) {
  button.onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
}

export function onDrop(zone, take) {
  zone.ondragover = (event) => {
    event.preventDefault();
    event.stopPropagation();
    zone.classList.add("dragging");
  };
  zone.ondragleave = () => zone.classList.remove("dragging");
  zone.ondrop = async (event) => {
    event.preventDefault();
    event.stopPropagation();
    zone.classList.remove("dragging");
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    const found = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry) : item.getAsFile();
    });
    take((await Promise.all(found)).flat());
  };
}

// A browser has no type for some formats that the server reads.
const isImage = ({ type, name }) =>
  type.startsWith("image/") || /\.(hei[cf]|hif|avif|mpo|p[bgnp]m)$/i.test(name);

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    return [await new Promise((got, failed) => entry.file(got, failed))].filter(isImage);
  }
  const [reader, files] = [entry.createReader(), []];
  for (;;) {
    const entries = await new Promise((got, failed) => reader.readEntries(got, failed));
    if (!entries.length) return files;
    files.push(...(await Promise.all(entries.map(filesIn))).flat());
  }
}
