// The picker's search field. Enter takes a name only as it was typed. A label that merely resembles
// it is listed, but has to be chosen: `spam` resembles `not spam`, and `contact` resembles `contract`.

import { index } from "./api.js";
import { ask } from "./dialog.js";
import { byId, element, isComposing, labelText } from "./dom.js";
import { findLabel, keyOf, searchLabels } from "./labels.js";

const SHOWN_MATCHES = 200;
const ASKED_MATCHES = 4;

const [field, list] = [byId("search"), byId("matches")];
let options = []; // What the list offers, as {text, labels, isExact}.
let active = -1; // The option that Enter takes, if any.
let handlers = {};

/** The option of taking `grain, wheat` as two labels. It is exact only if both exist. */
function splitOption(typed) {
  const parts = typed.split(/[,，、]/).map((part) => part.trim()).filter(Boolean);
  const labels = [...new Map(parts.map((part) => [keyOf(part), findLabel(part) ?? part])).values()];
  const isNew = (label) => findLabel(label) === undefined;
  if (labels.length < 2) return [];
  const named = labels.map((label) => (isNew(label) ? `${label} (new)` : label));
  return [{ text: `${labels.length} labels: ${labelText(named)}`, labels, isExact: !labels.some(isNew) }];
}

function interpret(typed) {
  const exact = findLabel(typed);
  const matches = searchLabels(typed)
    .slice(0, SHOWN_MATCHES)
    .map((name) => ({ text: name, labels: [name], isExact: name === exact }));
  if (exact !== undefined || !typed) return matches;
  const others = [...handlers.extraOptions(typed), ...splitOption(typed)];
  const created = { text: `New label “${typed}”`, labels: [typed] };
  return [...others.filter((other) => other.isExact), ...matches, created, ...others.filter((other) => !other.isExact)];
}

function activate(position) {
  active = position;
  const items = [...list.children];
  items.forEach((item, other) => (item.ariaSelected = other === active));
  field.setAttribute("aria-activedescendant", items[active]?.id ?? "");
  items[active]?.scrollIntoView({ block: "nearest" });
}

function showOptions(offered) {
  options = offered;
  const item = (option, position) =>
    element("li", [option.text], { role: "option", id: `match-${position}`, onclick: () => handlers.choose(option) });
  list.replaceChildren(...options.map(item));
  list.hidden = !options.length;
  field.ariaExpanded = !list.hidden;
  activate(options.findIndex((option) => option.isExact));
}

function askAbout(name) {
  const similar = searchLabels(name).slice(0, ASKED_MATCHES);
  const isDefault = !similar.length && handlers.expectsNewLabels;
  const question = similar.length ? "Did you mean one of these, or a new label?" : "";
  return ask(`“${name}” is not a label yet`, isDefault ? "" : `${question} Click your choice, or use ↓ and Enter.`, [
    ...similar.map((label) => ({ text: `Use “${label}”`, value: { labels: [label] } })),
    { text: `Create “${name}”`, value: { labels: [name] }, isDefault },
  ]);
}

field.addEventListener("input", () => showOptions(search.typed && !index.regression ? interpret(search.typed) : []));
field.addEventListener("keydown", (event) => {
  // Enter is handled below alone. Left to the browser, it would submit the form from an input method too.
  if (event.key === "Enter") event.preventDefault();
  if (isComposing(event)) return;
  if (event.key === "ArrowDown" && !options.length && !index.regression) search.listAll();
  else if (event.key === "ArrowDown") activate((active + 1) % options.length);
  else if (event.key === "ArrowUp") activate((active > 0 ? active : options.length) - 1);
  else if (event.key === "Enter" && !event.repeat) handlers.enter();
  else if (event.key === "Escape") handlers.leave();
  else return;
  event.preventDefault();
});

export const search = {
  field,
  get typed() {
    return field.value.trim();
  },
  get isOpen() {
    return Boolean(search.typed) || active >= 0;
  },
  /**
   * @param given `choose(option)` is called for a click, and `enter()` and `leave()` for those keys.
   *   `extraOptions(typed)` adds to the list. If `expectsNewLabels`, Enter creates one unlike all others.
   */
  attach(given) {
    handlers = given;
  },
  clear() {
    field.value = "";
    showOptions([]);
  },
  listAll() {
    search.clear();
    showOptions(index.names.toSorted((a, b) => a.localeCompare(b)).map((name) => ({ text: name, labels: [name] })));
  },
  /** The option that the user means, after asking if that is unclear; null if they cancel. */
  async meant() {
    return options[active] ?? askAbout(search.typed);
  },
};
