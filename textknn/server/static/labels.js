// Finding the labels that a typed name may mean.

import { index } from "./api.js";

const COMPARED_CHARACTERS = 100;

/** Names with the same key are one label. The index's `label_key` also folds ß and final sigma. */
export const keyOf = (name) => name.trim().toLowerCase().normalize("NFC");

/** For searching, accents do not count, and `card_arrival` is two words. */
const loosely = (name) => keyOf(name).normalize("NFD").replace(/\p{Mn}/gu, "").replace(/[\s_/-]+/g, " ");

export function findLabel(name) {
  const key = keyOf(name);
  return index.names.find((known) => keyOf(known) === key);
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

/** Whether two spellings are a slip apart: one edit for every four letters, and three at most. */
function isSlip(typed, known) {
  const allowed = Math.min(Math.floor((typed.length + 1) / 4), 3);
  return Math.abs(typed.length - known.length) <= allowed && distance(typed, known) <= allowed;
}

/** How well a label fits, from 0 for the best, or null if it does not. Both are written loosely. */
function fit(typed, known) {
  const [words, knownWords] = [typed.split(" "), known.split(" ")];
  if (known.startsWith(typed)) return 0;
  if (words.every((word) => knownWords.some((other) => other.startsWith(word)))) return 1;
  if (words.every((word) => known.includes(word))) return 2;
  const isMeant = (word) => known.includes(word) || knownWords.some((other) => isSlip(word, other));
  return isSlip(typed, known) || words.every(isMeant) ? 3 : null;
}

/** The label of this name, then those that hold its words, then those that it may be a slip for. */
export function searchLabels(typed) {
  const [exact, query] = [findLabel(typed), loosely(typed).slice(0, COMPARED_CHARACTERS)];
  return index.names
    .map((name) => [name, name === exact ? -1 : fit(query, loosely(name))])
    .filter(([, rank]) => rank !== null)
    .sort((a, b) => a[1] - b[1])
    .map(([name]) => name);
}
