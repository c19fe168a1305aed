// The three views that offer one item at a time: a text to label, a suspect label to check, or a
// group of texts to name.

import { call, clearProblem, index, refreshIndex, showFailedChange, showProblem } from "./api.js";
import { showProgress } from "./curve.js";
import { byId, counted, element, labelText } from "./dom.js";
import { findLabel } from "./labels.js";
import { Picker } from "./picker.js";

const KINDS = {
  text: {
    task: "Which label fits?",
    waiting: "Choosing a text…",
    done: "Every text has been labelled or skipped.",
  },
  suspect: {
    task: "Is the stored label right?",
    waiting: "Looking for labels that may be wrong…",
    done: "No label looks wrong.",
  },
  group: {
    task: "What do these have in common?",
    waiting: "Grouping the texts that fit no label…",
    done: "There is no group of texts that fit no label.",
  },
};

const [section, card, status] = ["queue", "item", "queue-status"].map(byId);
const picker = new Picker(byId("queue-picker"), card, answer);
let kind = "text";
let item = null;
let step = ""; // Names the last step that this tab has seen, which is the only one it may undo.
let latest = 0; // Numbers the requests, so that only the last one's reply is shown.
let progressRequests = 0;

const isBusy = () => section.ariaBusy === "true";

function showItem(state) {
  ({ kind, item, step } = state);
  const isSuspect = kind === "suspect" && item;
  byId("task").textContent = isSuspect ? `Is “${labelText(item.labels)}” right?` : KINDS[kind].task;
  byId("amount").textContent = item ? state.amount : "";
  byId("undo").disabled = !state.can_undo;
  byId("skip").disabled = picker.container.hidden = !item;
  const absence = state.problem ? "Reload the page to go on." : KINDS[kind][state.isWaiting ? "waiting" : "done"];
  byId("item-text").textContent = item?.text ?? absence;
  byId("item-notes").textContent = item?.notes.join(" · ") ?? "";
  const example = ([key, text]) => {
    const box = element("input", [], { type: "checkbox", checked: true, value: key });
    return element("li", [element("label", [box, element("span", [text], { dir: "auto" })])]);
  };
  byId("examples").replaceChildren(...(item?.examples ?? []).map(example));
  card.dataset.kind = item ? kind : "none";
  card.scrollTop = 0;
  picker.show(item?.suggestions ?? [], item?.labels);
  // Someone who has begun to type the next label keeps the search field.
  if (!picker.input.value) card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
  // A group may be taller than the window, and must not push the question and Skip out of it.
  byId("task").parentElement.scrollIntoView({ block: "nearest" });
}

/** Updates the counts and the curve, without delaying the next item. Requests do not pile up. */
async function refreshProgress() {
  if (progressRequests++) return;
  try {
    const [progress] = await Promise.all([call("labelling/progress"), refreshIndex()]);
    showProgress(progress);
  } catch (error) {
    byId("curve-note").textContent = `These figures may be out of date. ${error.message}`;
  }
  const isStale = progressRequests > 1;
  progressRequests = 0;
  if (isStale) refreshProgress();
}

/** Sends a request whose reply is the next item, and shows that. Keys do nothing meanwhile. */
async function advance(path, body) {
  const request = ++latest;
  section.ariaBusy = "true";
  try {
    const state = await call(`labelling/${path}`, body);
    if (request !== latest) return;
    index.names.push(...(body.labels ?? []).filter((label) => findLabel(label) === undefined));
    if (state.kind !== kind) location.hash = state.kind; // An undo went back to another view.
    showItem(state);
    if (state.problem) showProblem(new Error(state.problem), "The next item could not be loaded:");
    refreshProgress();
    return state;
  } finally {
    if (request === latest) section.ariaBusy = "false";
  }
}

/** Takes one step. `describe` turns the reply into the words that confirm it. */
async function act(path, body, describe) {
  if (isBusy()) {
    status.textContent = "Your next choice came too early, and was not used.";
    return;
  }
  clearProblem();
  status.textContent = "";
  try {
    const state = await advance(path, { kind, ...body });
    if (state) status.textContent = `${describe(state)} ${status.textContent}`.trim();
  } catch (error) {
    showFailedChange(error);
    // Another tab may have answered this item, so show the current one.
    if (error.status === 400) await advance("next", { kind }).catch(showProblem);
  }
}

function answer(labels) {
  if (!item) return;
  const examples = [...byId("examples").querySelectorAll(":checked")].map((box) => box.value);
  if (kind === "group" && !examples.length) return showProblem(new Error("Tick at least one example."));
  const subject = ({ kind, saved }) => (kind === "group" ? ` ${counted(saved, "text")}` : "");
  act("answer", { key: item.key, labels, examples }, (state) => `Saved${subject(state)} as ${labelText(labels)}.`);
}

function skip() {
  picker.clearSearch();
  if (item) act("skip", { key: item.key }, () => "Skipped.");
}

function undo() {
  picker.clearSearch();
  if (!byId("undo").disabled) act("undo", { step }, () => "Undone.");
}

byId("skip").addEventListener("click", skip);
byId("undo").addEventListener("click", undo);

export const queue = {
  section,
  undo,
  skip,
  onKey: (event) => item && picker.onKey(event),
  async open(name) {
    if (name !== kind || !item) {
      status.textContent = "";
      picker.clearSearch();
      showItem({ kind: name, item: null, isWaiting: true });
    }
    await advance("next", { kind });
  },
};
