// Small helpers for building a page. Text is only ever added as text, never as markup.

export const $ = (selector) => document.querySelector(selector);

/** Returns a new element. Children that are false, null or empty are left out. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** Returns a button. If `pressed` is given, it shows whether it is the present choice. */
export function button(text, onclick, pressed = null) {
  return element("button", { type: "button", onclick, ariaPressed: pressed }, text);
}

/** Returns a count with its noun, such as "1 photo" or "2 photos". */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Returns whether a key press is a shortcut of the browser's, or is typed into a field. */
export function isForBrowser(event) {
  return event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select");
}

/** Has the browser save a blob as a file. */
export function download(name, blob) {
  element("a", { href: URL.createObjectURL(blob), download: name }).click();
}
