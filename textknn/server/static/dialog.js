// Asks a question, and waits for the answer.

import { byId, element } from "./dom.js";
import { hold } from "./pace.js";

const dialog = byId("dialog");

/**
 * The `value` of the chosen answer, or null if the user cancels.
 * @param answers Each has a `text` and a `value`. Enter chooses only one that `isDefault`.
 */
export async function ask(question, note, answers) {
  const buttons = [...answers, { text: "Cancel" }].map(({ text, isDefault }, position) =>
    element("button", [text], { value: position, className: isDefault ? "primary" : "" }),
  );
  byId("question").textContent = question;
  byId("question-note").textContent = note;
  byId("answers").replaceChildren(...buttons);
  dialog.returnValue = "";
  dialog.showModal();
  (dialog.querySelector(".primary") ?? byId("question")).focus();
  hold();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  hold();
  return answers[dialog.returnValue]?.value ?? null;
}

dialog.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const buttons = [...byId("answers").children];
  buttons.at((buttons.indexOf(document.activeElement) + step) % buttons.length).focus();
  event.preventDefault();
});
