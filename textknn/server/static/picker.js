// The control for choosing labels: the likeliest on number keys, and a search among the rest.

import { index } from "./api.js";
import { byId, element, isTyping, labelText, percent, withShare } from "./dom.js";
import { confirmLabel, findLabel, keyOf, searchLabels } from "./labels.js";

export const NUMBER_KEYS = 9;
const SHOWN_MATCHES = 6;

/** What typed text may mean, as options with a `text` to show and the `labels` to choose. */
function interpret(typed) {
  const parts = typed.split(",").map((part) => part.trim()).filter(Boolean);
  if (!parts.length) return [];
  const whole = parts.length === 1 && findLabel(typed) === undefined ? parts[0] : typed.trim();
  const options = searchLabels(whole).slice(0, SHOWN_MATCHES).map((name) => ({ text: name, labels: [name] }));
  if (findLabel(whole) !== undefined) return options;
  if (parts.length > 1) options.push({ text: `${parts.length} labels: ${labelText(parts)}`, labels: parts });
  return [...options, { text: `New label “${whole}”`, labels: [whole] }];
}

/** A label without a probability is either an audit's suggestion (null) or no suggestion at all. */
function chanceText(chance) {
  if (typeof chance !== "number") return chance === null && "suggested";
  return chance < 0.01 ? "<1%" : percent(chance);
}

export class Picker {
  #choices = []; // The buttons' labels, as {label, chance, isStored}.
  #selected = new Set();
  #options = []; // What the search offers.
  #active = 0;
  #wasSwitched = false; // Whether the user has set "Several labels" by hand.
  #shown = 0; // Counts the texts shown, so that a slow choice cannot land on the next one.

  /**
   * @param home The element that has the focus while shortcuts are in use.
   * @param save Called with the chosen labels; under regression, with the typed number.
   */
  constructor(container, home, save) {
    container.append(byId("picker").content.cloneNode(true));
    const part = (selector) => container.querySelector(selector);
    Object.assign(this, { container, home, save, list: part(".choices"), matches: part(".matches") });
    Object.assign(this, { input: part(".search input"), several: part(".several input") });
    this.matches.id = `${container.id}-matches`;
    this.input.setAttribute("aria-controls", this.matches.id);
    this.input.addEventListener("input", () => this.#search(this.input.value));
    this.input.addEventListener("keydown", (event) => this.#onSearchKey(event));
    this.several.addEventListener("change", () => {
      this.#wasSwitched = true;
      this.#drawChoices();
    });
    part("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
  }

  /**
   * @param suggestions Pairs of a label and its probability, best first.
   * @param stored The labels that the text has now. They stay selected, so that none is dropped unseen.
   */
  show(suggestions, stored = []) {
    const chances = new Map(suggestions);
    const others = index.names.length <= NUMBER_KEYS ? index.names : [];
    const likeliest = [...new Set([...chances.keys(), ...others])].slice(0, NUMBER_KEYS);
    const missing = stored.filter((label) => !likeliest.includes(label));
    const labels = [...likeliest.slice(0, Math.max(NUMBER_KEYS - missing.length, 0)), ...stored];
    this.#choices = [...new Set(labels)].map((label) => ({
      label,
      chance: chances.get(label),
      isStored: stored.includes(label),
    }));
    this.#selected = new Set(stored);
    this.#shown++;
    this.several.checked ||= stored.length > 1 || Boolean(index.multi_label && !this.#wasSwitched);
    this.several.parentElement.hidden = Boolean(index.regression);
    const prompt = this.#choices.length ? "Find or add a label" : "Type your first label";
    this.input.placeholder = index.regression ? "The right number" : prompt;
    this.#drawChoices();
  }

  /** Handles a key that was pressed anywhere in the view. */
  onKey(event) {
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    const { key, target } = event;
    // Some layouts need Shift for digits, so the key's position counts as well.
    const digit = key.match(/^[1-9]$/)?.[0] ?? event.code.match(/^Digit([1-9])$/)?.[1];
    if (/^\p{L}$/u.test(key) && !digit) return this.input.focus(); // The letter then lands in it.
    if (index.regression) return digit && this.input.focus();
    if (key === "/") this.input.focus();
    else if (key === "+") this.several.click();
    else if (key === "Enter" && !target.closest("button, a")) this.#submit();
    else if (digit) this.list.children[digit - 1]?.firstChild.click();
    else return;
    event.preventDefault();
  }

  clearSearch() {
    this.#search((this.input.value = ""));
  }

  #drawChoices() {
    const button = ({ label, chance, isStored }, position) => {
      const key = position < NUMBER_KEYS ? String(position + 1) : "";
      const note = [isStored && "stored", chanceText(chance)].filter(Boolean);
      const made = element(
        "button",
        [
          element("kbd", [key], { ariaHidden: "true", hidden: !key }),
          element("bdi", [label]),
          element("span", [note.join(" · ")], { className: "quiet" }),
        ],
        { type: "button", ariaKeyShortcuts: key, onclick: () => this.#press(label, made) },
      );
      if (this.several.checked) made.ariaPressed = this.#selected.has(label);
      return element("li", [withShare(made, chance ?? 0)]);
    };
    this.list.replaceChildren(...this.#choices.map(button));
  }

  #press(label, button) {
    if (!this.several.checked) return this.#finish([label]);
    if (!this.#selected.delete(label)) this.#selected.add(label);
    button.ariaPressed = this.#selected.has(label);
  }

  #search(typed) {
    this.#options = index.regression ? [] : interpret(typed);
    const option = ({ text, labels }, position) =>
      element("li", [text], {
        role: "option",
        id: `${this.matches.id}-${position}`,
        onclick: () => this.#choose(labels, !this.several.checked),
      });
    this.matches.replaceChildren(...this.#options.map(option));
    this.matches.hidden = !this.#options.length;
    this.input.ariaExpanded = !this.matches.hidden;
    this.#activate(0);
  }

  #activate(position) {
    const items = [...this.matches.children];
    this.#active = (position + items.length) % items.length;
    items.forEach((item, other) => (item.ariaSelected = other === this.#active));
    this.input.setAttribute("aria-activedescendant", items[this.#active]?.id ?? "");
    items[this.#active]?.scrollIntoView({ block: "nearest" });
  }

  #onSearchKey(event) {
    if (event.isComposing) return;
    const option = this.#options[this.#active];
    if (event.key === "ArrowDown") this.#activate(this.#active + 1);
    else if (event.key === "ArrowUp") this.#activate(this.#active - 1);
    else if (event.key === "Enter" && option) this.#choose(option.labels, !this.several.checked);
    else if (event.key === "Escape") this.#leaveSearch();
    else return;
    event.preventDefault();
  }

  #leaveSearch() {
    this.clearSearch();
    this.home.focus({ preventScroll: true });
  }

  #submit() {
    const [typed, option] = [this.input.value.trim(), this.#options[this.#active]];
    if (index.regression && typed) this.#finish(typed);
    else if (option) this.#choose(option.labels, true);
    else if (this.several.checked && this.#selected.size) this.#finish([...this.#selected]);
    else this.input.focus();
  }

  /** Takes labels from the search, and either saves or adds them to the selection. */
  async #choose(names, isLast) {
    const [shown, chosen] = [this.#shown, new Map()];
    const offered = this.#options.map((option) => option.text);
    for (const name of names) {
      const label = chosen.get(keyOf(name)) ?? (await confirmLabel(name, offered));
      if (label === null || shown !== this.#shown) return this.input.focus();
      chosen.set(keyOf(label), label);
    }
    if (!this.several.checked) return this.#finish([...chosen.values()]);
    for (const label of chosen.values()) {
      this.#selected.add(label);
      if (!this.#choices.some((choice) => choice.label === label)) this.#choices.push({ label });
    }
    this.#drawChoices();
    if (isLast) this.#finish([...this.#selected]);
    else this.#leaveSearch();
  }

  #finish(labels) {
    this.#leaveSearch();
    this.save(labels);
  }
}
