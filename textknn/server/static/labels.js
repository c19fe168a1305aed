// Searching the index's labels, and asking before a new one is made.

import { index } from "./api.js";
import { byId } from "./dom.js";

/** Names with the same key are one label. The index's `label_key` also folds ß and final sigma. */
export const keyOf = (name) => name.trim().toLowerCase().normalize("NFC");

/** For searching, accents do not count, and `card_arrival` is two words. */
const loosely = (name) => keyOf(name).normalize("NFD").replace(/\p{Mn}/gu, "").replace(/[\s_/-]+/g, " ");

export function findLabel(name) {
  const key = keyOf(name);
  return index.names.find((known) => keyOf(known) === key);
}

/** The labels that hold every typed word: the exact one, then those that start so, then the rest. */
export function searchLabels(typed) {
  const [exact, query] = [findLabel(typed), loosely(typed)];
  const words = query.split(" ");
  const rank = ([name, loose]) => (name === exact ? 0 : loose.startsWith(query) ? 1 : 2);
  return index.names
    .map((name) => [name, loosely(name)])
    .filter(([, loose]) => words.every((word) => loose.includes(word)))
    .sort((a, b) => rank(a) - rank(b))
    .map(([name]) => name);
}

/** Edit distance, in which swapping two neighbouring letters is one edit. */
function distance(a, b) {
  let [older, above] = [[], Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const swapped = i && j && a[i] === b[j - 1] && a[i - 1] === b[j] ? older[j - 1] + 1 : Infinity;
      row.push(Math.min(above[j + 1] + 1, row[j] + 1, above[j] + (a[i] !== b[j]), swapped));
    }
    [older, above] = [above, row];
  }
  return above[b.length];
}

function nearestLabel(name) {
  const typed = loosely(name).slice(0, 100);
  let [nearest, edits] = [undefined, Infinity];
  for (const known of index.names) {
    const apart = distance(typed, loosely(known).slice(0, 100));
    if (apart < edits) [nearest, edits] = [known, apart];
  }
  return { nearest, isClose: edits <= Math.min(typed.length / 3, 3) };
}

/**
 * The label to use for a typed name, or null if the user cancels. A new one is asked about.
 * @param passedOver Labels that the search offered for this name, which the user did not want.
 */
export async function confirmLabel(name, passedOver) {
  const known = findLabel(name);
  if (known !== undefined) return known;
  const { nearest, isClose } = nearestLabel(name);
  const isLikelyTypo = isClose && !passedOver.includes(nearest);
  const [dialog, use, create] = ["new-label", "use-nearest", "create"].map(byId);
  byId("new-label-question").textContent = `“${name}” is not a label yet`;
  byId("new-label-note").textContent =
    nearest === undefined ? "" : isLikelyTypo ? `Did you mean “${nearest}”?` : `The nearest is “${nearest}”.`;
  use.textContent = `Use “${nearest}”`;
  use.hidden = nearest === undefined;
  create.textContent = `Create “${name}”`;
  use.classList.toggle("primary", isLikelyTypo);
  create.classList.toggle("primary", !isLikelyTypo);
  dialog.returnValue = "";
  dialog.showModal();
  (isLikelyTypo ? use : create).focus();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return { nearest, create: name }[dialog.returnValue] ?? null;
}
