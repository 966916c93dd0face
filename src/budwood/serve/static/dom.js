// Small makers of elements and of words.

export const $ = (selector) => document.querySelector(selector);

// Strings among the children become text nodes, so a name is never read as markup.
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.filter(Boolean));
  return element;
}

export const button = (text, onclick, className = "") =>
  make("button", { type: "button", className, onclick }, text);

// Isolated, so that a right-to-left name cannot reorder the words around it.
export const named = (name, className = "") => make("bdi", { className }, name);

export const quoted = (name) => `“${name}”`;
export const percent = (share) => `${Math.round(100 * share)}%`;

export function counted(count, noun) {
  const plural = noun + (noun.endsWith("s") ? "es" : "s");
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

export function listed(names, most = 10) {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

export function download(content, name) {
  const href = URL.createObjectURL(content);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// The server reads formats, such as HEIC, that a browser may not show: those keep their name.
export function thumbnail(file) {
  const image = make("img", { alt: file.name, loading: "lazy", decoding: "async" });
  image.src = URL.createObjectURL(file);
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  return image;
}

// A button of small pictures, which shows them large. `heatmap` is a figure, which may be empty.
export function enlarger(file, heatmap) {
  const picture = make("figure", {}, thumbnail(file));
  const onclick = () => {
    const heat = heatmap?.firstChild;
    fill($("#picture-name"), named(file.name));
    const boxes = picture.querySelector("svg")?.cloneNode(true);
    fill($("#picture-dialog .pictures"), make("figure", {}, thumbnail(file), boxes), heatmap?.cloneNode(true));
    fill($("#legend p"), heat?.alt).parentElement.hidden = !heat;
    $("#picture-dialog").showModal();
  };
  const properties = { type: "button", className: "pictures", ariaLabel: `Enlarge ${file.name}`, onclick };
  return make("button", properties, picture, heatmap);
}

export function classField(properties) {
  const input = make("input", { autocomplete: "off", ...properties });
  input.setAttribute("list", "classes");
  return input;
}

// The name in a field, as the server will store it, or else null and a word to the user.
export function nameIn(input) {
  const name = input.value.trim().normalize();
  input.setCustomValidity(name ? "" : "Give the class a name. Spaces alone are not one.");
  input.addEventListener("input", () => input.setCustomValidity(""), { once: true });
  return input.reportValidity() ? name : null;
}

// Makes a long list of buttons one stop for Tab, within which the arrow keys move.
export function withArrowKeys(list) {
  const buttons = () => [...list.querySelectorAll("button")];
  const stopAt = (chosen) => buttons().forEach((each) => (each.tabIndex = each === chosen ? 0 : -1));
  const keepAStop = () => stopAt(buttons().find((each) => each.tabIndex === 0) ?? buttons()[0]);
  new MutationObserver(keepAStop).observe(list, { childList: true });
  keepAStop();
  list.addEventListener("focusin", ({ target }) => stopAt(target));
  list.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) buttons()[buttons().indexOf(event.target) + step]?.focus();
  });
  return list;
}
