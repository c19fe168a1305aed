// The "Try" view: classify one text, see why, and correct the answer.

import { call, clearProblem, index, refreshIndex, showFailedChange, showProblem } from "./api.js";
import { ask } from "./dialog.js";
import { byId, labelText, percent, setStatus } from "./dom.js";
import { explain } from "./explanation.js";
import { change, isBusy } from "./pace.js";
import { picker } from "./picker.js";
import { search } from "./search.js";

const [section, box] = [byId("try"), byId("query-text")];
const saves = []; // This tab's saves that can be undone, as {receipt, text}.
let pending = null; // Aborts the request under way.

/** The answer on the page is always for the text in the box. */
function clearAnswer() {
  pending?.abort();
  byId("result").hidden = true;
  picker.hide();
}

function describeConfidence({ label, confidence, is_empty, top }) {
  if (!confidence) return label === null && top.length ? "too unlike the stored texts" : "";
  const isUnsure = label === null && !is_empty;
  const threshold = isUnsure ? `, under the threshold of ${percent(index.settings.min_confidence)}` : "";
  return `${percent(confidence)} confidence${threshold}`;
}

/** Only the default vote gives a stored text its own label, so the two can differ. */
function describeStored({ stored, is_stored_answer }, answered) {
  if (!stored.length) return "";
  const labels = stored.map(labelText).join(", and as ");
  const why = ` The ${index.settings.vote} vote counts that as only one neighbour, so the answer differs.`;
  return `This text is stored as ${labels}.${is_stored_answer || labels === answered ? "" : why}`;
}

function showAnswer(text, answer, keepsOrder) {
  const label = answer.value ?? (answer.labels?.length || answer.is_empty ? answer.labels : answer.label);
  const answered = label === null ? "unsure" : labelText(label).replace(/^unsure$/, '"unsure"');
  byId("label").textContent = answered;
  byId("confidence").textContent = describeConfidence(answer);
  byId("stored").textContent = describeStored(answer, answered);
  byId("correct-heading").textContent = `Store it under the right ${index.regression ? "number" : "label"}`;
  explain(answer);
  search.clear();
  picker.show(byId("try-picker"), {
    home: byId("verdict"),
    save: (labels) => save(text, answer, labels),
    suggestions: answer.top.map(({ label, confidence }) => [label, confidence]),
    stored: index.regression || answer.stored.length > 1 ? [] : answer.stored.flat(),
    keepsOrder,
  });
  byId("result").hidden = false;
}

/** @param keepsOrder Whether the labels' buttons stay where they are, as they must after a save. */
async function classify(keepsOrder = false) {
  pending?.abort();
  const [text, { signal }] = [box.value, (pending = new AbortController())];
  try {
    const [answer] = await Promise.all([call("labelling/classify", { text }, signal), refreshIndex()]);
    if (!signal.aborted && !section.hidden) showAnswer(text, answer, keepsOrder);
  } catch (error) {
    if (signal.aborted) return;
    clearAnswer();
    showProblem(error);
  }
}

/** Sends one change and shows the new answer. `onReply` returns the words that confirm it. */
function act(path, body, text, onReply) {
  change(async () => {
    clearProblem();
    try {
      const reply = await call(`labelling/${path}`, body);
      if (box.value === text) await classify(true);
      return onReply(reply, box.value === text ? "" : " the earlier text");
    } catch (error) {
      showFailedChange(error);
      if (path === "unstore" && error.status === 400) saves.pop(); // It can never be undone now.
    } finally {
      if (!section.hidden) byId("undo").disabled = !saves.length;
    }
  });
}

async function save(text, { copies, can_undo }, label) {
  const question = `Relabel all ${copies} stored copies?`;
  const note = "They have different labels now, so this cannot be undone.";
  if (!can_undo && !(await ask(question, note, [{ text: "Relabel them", value: true }]))) return;
  act("store", { text, label }, text, ({ receipt }, subject) => {
    if (receipt) saves.push({ receipt, text });
    else saves.length = 0;
    return `Saved${subject} as ${labelText(label)}.`;
  });
}

function undo() {
  if (!saves.length) return;
  const { receipt, text } = saves.at(-1);
  act("unstore", { receipt }, text, (_, subject) => {
    saves.pop();
    byId("verdict").focus({ preventScroll: true }); // The button that had the focus may be disabled.
    return subject ? `Undone for “${text.slice(0, 40)}”.` : "Undone.";
  });
}

byId("query").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isBusy()) return;
  clearProblem();
  if (!box.value.trim()) {
    setStatus("There is no text to classify.");
    return box.focus();
  }
  setStatus("Classifying…");
  await classify();
  if (byId("status").textContent === "Classifying…") setStatus("");
});
box.addEventListener("input", () => {
  clearAnswer();
  setStatus("");
});
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("query").requestSubmit();
});

export const trial = {
  section,
  undo,
  async open() {
    byId("task").textContent = "Try a text";
    Object.assign(byId("undo"), { hidden: false, disabled: !saves.length });
    clearAnswer();
    box.focus();
    if (box.value.trim()) await classify();
  },
};
