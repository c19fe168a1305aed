// Keeps a click or a key from acting on something that appeared too recently to have been read.
// The second half of a double click is the usual case: it would land on the next text's buttons.

import { byId, setStatus } from "./dom.js";

const READING_MS = 400;
const REFUSAL = "Your next choice came too early, and was not used.";

let timer = null;
let changes = 0; // The changes that have been sent and not yet answered.
let wasRefused = false;

/** Call this when the buttons have moved, or have come to mean something else. */
export function hold() {
  clearTimeout(timer);
  byId("main").ariaDisabled = "true";
  timer = setTimeout(() => (byId("main").ariaDisabled = timer = null), READING_MS);
}

export const isBusy = () => changes > 0;

export const isTooSoon = () => isBusy() || timer !== null;

export function refuse() {
  wasRefused = true;
  setStatus(`${byId("status").textContent.replace(REFUSAL, "")} ${REFUSAL}`.trim());
}

/** Runs one change, while no other is accepted. `work` returns the words that say what it did. */
export async function change(work) {
  if (isBusy()) return refuse();
  changes++;
  wasRefused = false;
  byId("main").ariaBusy = "true";
  setStatus("");
  try {
    setStatus((await work()) ?? "");
    if (wasRefused) refuse();
  } finally {
    changes--;
    byId("main").ariaBusy = null;
    hold();
  }
}

/** A pointer's click has a `detail`, which counts the clicks in a row. One made by a key has 0. */
function dropHastyClick(event) {
  if (!event.detail || !event.target.closest("button, [role=option]") || event.target.closest("#unlock")) return;
  if (event.detail === 1 && !isTooSoon()) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.detail === 1) refuse();
}

byId("main").addEventListener("click", dropHastyClick, { capture: true });
