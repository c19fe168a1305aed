// The control for choosing labels: the likeliest on number keys, and a search among the rest. There
// is one, which moves to the view that needs it.

import { index } from "./api.js";
import { button, byId, element, isTyping, labelText, percent, withShare } from "./dom.js";
import { findLabel } from "./labels.js";
import { hold, isBusy, isTooSoon, refuse } from "./pace.js";
import { search } from "./search.js";

const NUMBER_KEYS = 9;
const DIGIT_MS = 500; // A digit waits this long, since it may be the start of a name such as `2fa`.
const MANY_DOCUMENTS = 20;

const [form, several] = [byId("picker"), byId("several")];
let offer = null; // The arguments of `show`, while the picker is shown.
let choices = []; // The buttons, as {label, key, chance, button}.
let selected = new Set();
let pressed = null; // The digits of the last moment, as {digits, choice, earlierSelection, timer}.

/** Whether documents have one and a half labels or more on average. One such answer proves nothing. */
function usuallyHasSeveral() {
  const labels = Object.values(index.labels).reduce((sum, documents) => sum + documents, 0);
  return index.documents >= MANY_DOCUMENTS && labels >= 1.5 * index.documents;
}

/** Whether some label starts with this character, which then cannot be a shortcut. */
const startsLabel = (character) => index.names.some((name) => name.startsWith(character));

/** A label without a probability is either an audit's suggestion (null) or no suggestion at all. */
function chanceText(chance) {
  if (typeof chance !== "number") return chance === null && "suggested";
  return chance < 0.01 ? "<1%" : percent(chance);
}

function addChoice(label) {
  const digit = String(choices.length + 1);
  const key = choices.length < NUMBER_KEYS && !startsLabel(digit) ? digit : "";
  const chance = new Map(offer.suggestions).get(label);
  const note = [offer.stored.includes(label) && "stored", chanceText(chance)].filter(Boolean).join(" · ");
  const parts = [
    element("kbd", [key], { ariaHidden: "true", hidden: !key }),
    element("bdi", [label]),
    element("span", [note], { className: "quiet" }),
  ];
  const onclick = (event) => {
    forgetDigits();
    if (!several.checked) return save([label]);
    toggle(label);
    if (event.detail) goHome(); // Otherwise Enter would press this button again, instead of saving.
  };
  const made = withShare(button(parts, onclick, { ariaKeyShortcuts: key }), chance ?? 0);
  choices.push({ label, key, button: made });
  byId("choices").append(element("li", [made]));
}

/** Draws the one state that Save and Enter act on, so that what looks selected is selected. */
function drawSelection() {
  for (const choice of choices) {
    choice.button.ariaPressed = several.checked ? selected.has(choice.label) : null;
    choice.button.classList.toggle("due", choice === pressed?.choice);
  }
  byId("selection").hidden = !several.checked;
  byId("selected").textContent = selected.size ? `Selected: ${labelText([...selected])}` : "Nothing is selected.";
  byId("save-selected").textContent = selected.size ? "Save these" : "Save with no label";
  byId("save-selected").hidden = !selected.size && !index.multi_label;
}

function toggle(label) {
  if (!selected.delete(label)) selected.add(label);
  drawSelection();
}

function goHome() {
  search.clear();
  offer.home.focus({ preventScroll: true });
}

/** @param isTyped Whether the user typed it, which shows that they did not press something twice. */
function save(labels, isTyped = false) {
  if (isTyped ? isBusy() : isTooSoon()) return refuse();
  goHome();
  offer.save(labels);
}

/** Takes an option of the search, and either saves it or adds it to the selection. */
function take({ labels, isFinal }, savesSelection) {
  if (!several.checked || isFinal) return save(labels, true);
  for (const label of labels) {
    selected.add(label);
    if (!choices.some((choice) => choice.label === label)) addChoice(label);
  }
  drawSelection();
  if (savesSelection) return save([...selected], true);
  goHome();
}

/** What Enter and the Save button do. With several labels, Enter in the search only selects. */
async function submit(savesSelection) {
  if (index.regression && search.typed) return save(search.typed, true);
  if (search.isOpen) {
    const [asked, option] = [offer, await search.meant()];
    // The answer to a question must not land on a text that has come since.
    return option && asked === offer ? take(option, savesSelection) : search.field.focus();
  }
  if (several.checked && selected.size) save([...selected]);
  else search.field.focus();
}

function forgetDigits() {
  const was = pressed;
  clearTimeout(was?.timer);
  pressed = null;
  if (was) drawSelection();
  return was;
}

function actOnDigit() {
  const { choice } = forgetDigits();
  if (choice) save([choice.label]);
}

function onDigit(choice) {
  const { digits = "", earlierSelection = new Set(selected) } = forgetDigits() ?? {};
  pressed = { digits: digits + choice.key, earlierSelection, timer: setTimeout(actOnDigit, DIGIT_MS) };
  if (isTooSoon()) refuse();
  else if (several.checked) toggle(choice.label);
  else pressed.choice = choice;
  drawSelection();
}

/** Moves to the search, where the key then lands. Digits just before it were part of the name. */
function startTyping() {
  if (pressed) {
    selected = pressed.earlierSelection;
    search.field.value += forgetDigits().digits;
  }
  search.field.focus();
}

function onKey(event) {
  const { key, target } = event;
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (!offer || isTyping(event) || isChord) return;
  const choice = choices.find((each) => each.key === key);
  const areButtonsShown = byId("matches").hidden;
  const isText = [...key].length === 1 || key === "Dead" || key === "Process";
  if (choice && (several.checked || !pressed) && areButtonsShown) onDigit(choice);
  else if (key === "Enter" && pressed?.choice) actOnDigit();
  else if (key === "Enter" && !target.closest("button, a")) submit(true);
  else if (key === "Escape" && !areButtonsShown) goHome();
  else if (key === "Escape" || key === "Backspace") forgetDigits();
  else if (!isText || (key === " " && !pressed)) return;
  else if (pressed || index.regression || startsLabel(key)) return startTyping();
  else if (key === "+") several.click();
  else if (key === "/") search.field.focus();
  else return startTyping();
  event.preventDefault();
}

/** In Check, `y` and `yes` keep the stored labels, whatever label they resemble. */
function keepOptions(typed) {
  const isYes = offer.isCheck && /^y(es)?$/i.test(typed) && findLabel(typed) === undefined;
  return isYes ? [{ text: `Keep “${labelText(offer.stored)}”`, labels: offer.stored, isExact: true, isFinal: true }] : [];
}

several.addEventListener("change", () => {
  forgetDigits();
  selected = new Set(offer.stored);
  drawSelection();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(true);
});
byId("save-selected").addEventListener("click", () => (search.isOpen ? submit(true) : save([...selected])));
byId("all-labels").addEventListener("click", () => (byId("matches").hidden ? search.listAll() : search.clear()));
addEventListener("pointerdown", forgetDigits);

export const picker = {
  onKey,
  /** Drops a digit that has not been acted on yet, and returns whether there was one. */
  cancelDigit: () => Boolean(forgetDigits()?.choice),

  /**
   * @param given `home` has the focus while shortcuts are in use. `save` is called with the chosen
   *   labels or, under regression, the typed number. `suggestions` are pairs of a label and its
   *   probability, best first, and `stored` are the labels that the text has now. `keepsOrder`
   *   leaves the buttons where they are, and `isCheck` says that the stored labels are in question.
   */
  show(container, given) {
    forgetDigits();
    const { suggestions, stored, keepsOrder, isCheck } = (offer = given);
    const earlier = keepsOrder ? choices.map((choice) => choice.label) : [];
    // Labels that nothing suggests are offered if all fit, or if there would be no buttons at all.
    const others = index.names.length <= NUMBER_KEYS || !suggestions.length ? index.names : [];
    const ranked = new Set([...earlier, ...suggestions.map(([label]) => label), ...others]);
    const likeliest = [...ranked].filter((label) => Object.hasOwn(index.labels, label)).slice(0, NUMBER_KEYS);
    choices = [];
    byId("choices").replaceChildren();
    new Set([...likeliest, ...stored]).forEach(addChoice);
    // Stored labels start selected, so that none is dropped unseen. Guesses never do.
    selected = new Set(stored);
    several.checked = stored.length > 1 || usuallyHasSeveral();
    drawSelection();
    byId("several-switch").hidden = index.regression;
    byId("all-labels").hidden = index.names.length <= NUMBER_KEYS;
    const prompt = choices.length ? "Find or add a label" : "Type your first label";
    search.field.placeholder = index.regression ? "The right number" : prompt;
    search.attach({
      choose(option) {
        take(option, false);
        hold(); // The list has closed, so other buttons are under the pointer.
      },
      enter: () => submit(false),
      leave: goHome,
      extraOptions: keepOptions,
      expectsNewLabels: !isCheck,
    });
    if (form.parentElement !== container) container.append(form);
    form.hidden = false;
  },

  hide() {
    forgetDigits();
    search.clear();
    offer = null;
    form.hidden = true;
  },
};
