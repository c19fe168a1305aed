// Small helpers for building the page. Texts and labels only ever become text nodes, and the
// Content-Security-Policy refuses anything else.

export const byId = (id) => document.getElementById(id);

export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Sets `--share`, from 0 to 1, which the style sheet draws as a bar or a shade. */
export function withShare(made, share) {
  made.style.setProperty("--share", Math.min(Math.max(share, 0), 1));
  return made;
}

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Rounded down, so that only a certain answer shows as 100%. */
export const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;

export function labelText(label) {
  if (typeof label === "number") return String(Number(label.toPrecision(6)));
  return [label].flat().join(" + ") || "no label";
}

export const button = (children, onclick, properties = {}) =>
  element("button", children, { type: "button", onclick, ...properties });

/** Says in the bar what has just happened. */
export function setStatus(text) {
  byId("status").textContent = text;
}

/** Whether a key press belongs to a text field, and so is not a shortcut. */
export const isTyping = ({ target }) => target.closest("textarea, input:not([type=checkbox])") !== null;

/** Whether a key press belongs to an input method. Safari marks the closing Enter only by its code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;
