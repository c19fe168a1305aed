// The three views that offer one item at a time: a text to label, a suspect label to check, or a
// group of texts to name.

import { call, clearProblem, refreshIndex, showFailedChange, showProblem } from "./api.js";
import { button, byId, counted, element, labelText, setStatus } from "./dom.js";
import { change, hold, isTooSoon, refuse } from "./pace.js";
import { picker } from "./picker.js";
import { refreshProgress } from "./progress.js";
import { search } from "./search.js";

const KINDS = {
  text: {
    task: "Which label fits?",
    waiting: "Choosing a text…",
    done: "Every text has been labelled or skipped.",
  },
  suspect: {
    task: "Which label is right?",
    waiting: "Looking for labels that may be wrong…",
    done: "No label is left to check.",
  },
  group: {
    task: "What do these have in common?",
    waiting: "Grouping the texts that fit no label…",
    done: "There is no group of texts that fit no label.",
  },
};

const [section, card] = [byId("queue"), byId("item")];
// The server's last reply. Its `step` is the last that this tab has seen, and the only one it may undo.
let state = { kind: "text", item: null };
let revised = null; // The earlier answer that is being changed, which is shown instead of the item.
let latest = 0; // Numbers the requests, so that only the last one's reply is shown.

const wholeText = async (key) => (await call("labelling/text", { kind: state.kind, key })).text;

/** The start of a text and, if there is more, a button that shows the rest in its place. */
function openable({ key, text, is_cut }) {
  const shown = element("span", [text], { dir: "auto" });
  const open = async () => {
    shown.textContent = await wholeText(key);
    card.focus({ preventScroll: true });
  };
  if (is_cut) shown.append("… ", button(["Show all"], () => open().catch(showProblem), { className: "link" }));
  return shown;
}

function exampleItem(example) {
  const box = element("input", [], { type: "checkbox", checked: true, value: example.key });
  return element("li", [element("label", [box, openable(example)])]);
}

function recentItem(answer) {
  const parts = [element("span", [answer.text], { dir: "auto" }), element("bdi", [labelText(answer.labels)])];
  const revise = async () => {
    const text = await wholeText(answer.key);
    revised = { ...answer, text, is_cut: false, notes: ["The answers after this one stay as they are."] };
    setStatus("");
    search.clear();
    showItem();
    hold();
  };
  return element("li", [button(parts, () => revise().catch(showProblem))]);
}

function notesOf(item) {
  const { kind, done, left, withheld } = state;
  const notes = item?.notes ?? [];
  if (kind === "text" || done === undefined) return notes.join(" · ");
  const amount = [`${done} done, ${left}${left >= 100 ? " or more" : ""} to go`, ...notes].join(" · ");
  if (kind !== "suspect" || !withheld || item) return amount;
  return (
    `${amount}. The index also disputes ${counted(withheld, "random pick")}. Those are not offered, because ` +
    "mending only the ones that it gets wrong would flatter its accuracy. The audit command lists them."
  );
}

function showItem() {
  const [{ kind, problem, isWaiting, withheld }, item] = [state, revised ?? state.item];
  const isCheck = kind === "suspect" && Boolean(item);
  byId("task").textContent = revised ? "Change your answer" : KINDS[kind].task;
  Object.assign(byId("undo"), { hidden: Boolean(revised), disabled: !state.can_undo });
  Object.assign(byId("skip"), { hidden: false, disabled: !item });
  byId("skip").firstChild.textContent = revised ? "Cancel " : "Skip ";
  const end = kind === "suspect" && !withheld && !state.done ? "No label looks wrong." : KINDS[kind].done;
  const absence = problem ? "Reload the page to go on." : isWaiting ? KINDS[kind].waiting : end;
  byId("item-text").replaceChildren(item ? openable(item) : absence);
  byId("item-notes").textContent = notesOf(item);
  byId("examples").replaceChildren(...(item?.examples ?? []).map(exampleItem));
  byId("keep").hidden = !isCheck;
  if (isCheck) byId("keep").textContent = `Keep “${labelText(item.labels)}”`;
  byId("recent").replaceChildren(...(state.recent ?? []).map(recentItem));
  byId("history").hidden = !state.recent?.length;
  card.dataset.kind = item ? kind : "none";
  card.scrollTop = 0;
  const offer = { home: card, save: answer, suggestions: item?.suggestions ?? [], stored: item?.labels ?? [], isCheck };
  if (item) picker.show(byId("queue-picker"), offer);
  else picker.hide();
  // Someone who has begun to type the next label keeps the search field.
  if (!search.typed) card.focus({ preventScroll: true });
  // A card that is taller than the window must show its start.
  card.scrollIntoView({ block: "nearest" });
  if (card.getBoundingClientRect().top < byId("bar").getBoundingClientRect().bottom) card.scrollIntoView();
}

/** Sends a request whose reply is the next item, and shows that. */
async function advance(path, body) {
  const request = ++latest;
  const reply = await call(`labelling/${path}`, { kind: state.kind, ...body });
  await refreshIndex().catch(showProblem);
  if (request !== latest || section.hidden) return reply;
  if (reply.kind !== state.kind) location.hash = reply.kind; // An undo went back to another view.
  [state, revised] = [reply, null];
  showItem();
  if (state.problem) showProblem(new Error(state.problem), "The next item could not be loaded:");
  refreshProgress();
  return reply;
}

/** Takes one step. `describe` turns the reply into the words that confirm it. */
function act(path, body, describe) {
  change(async () => {
    clearProblem();
    try {
      return describe(await advance(path, body));
    } catch (error) {
      showFailedChange(error);
      // Another tab may have answered this item, so show the current one.
      if (error.status === 400) await advance("next").catch(showProblem);
    }
  });
}

function answer(labels) {
  const name = labelText(labels);
  if (revised) return act("revise", { key: revised.key, labels }, () => `Changed to ${name}.`);
  const { kind, item } = state;
  const examples = [...byId("examples").querySelectorAll(":checked")].map((box) => box.value);
  if (kind === "group" && !examples.length) return showProblem(new Error("Tick at least one example."));
  const isKept = item.labels?.length === labels.length && labels.every((label) => item.labels.includes(label));
  const subject = (saved) => (kind === "group" ? ` ${counted(saved, "text")}` : "");
  act("answer", { key: item.key, labels, examples }, ({ saved }) =>
    isKept ? `Confirmed ${name}.` : `Saved${subject(saved)} as ${name}.`,
  );
}

function skip() {
  if (isTooSoon()) return refuse();
  search.clear();
  if (revised) {
    revised = null;
    showItem();
    hold();
  } else if (state.item) act("skip", { key: state.item.key }, () => "Skipped.");
}

function undo() {
  search.clear();
  if (state.can_undo && !revised) act("undo", { step: state.step }, () => "Undone.");
}

byId("keep").addEventListener("click", () => (isTooSoon() ? refuse() : answer(state.item.labels)));

export const queue = {
  section,
  undo,
  skip,
  async open(kind) {
    if (kind !== state.kind) setStatus("");
    [state, revised] = [{ kind, item: null, isWaiting: true }, null];
    showItem();
    await advance("next");
  },
};
