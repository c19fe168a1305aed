// The "Try" view: classify one text, see why, and correct the answer.

import { call, clearProblem, index, refreshIndex, showFailedChange, showProblem } from "./api.js";
import { byId, counted, element, labelText, percent, withShare } from "./dom.js";
import { NUMBER_KEYS, Picker } from "./picker.js";

const FIRST_NEIGHBORS = 5;
const NAMED_TOTALS = 3;
const VOTE_RULES = {
  ridge:
    "A neighbour's vote is what it adds to the others in matching the text, so one that repeats " +
    "them counts for little, or even against its label. Small labels then get a boost.",
  weighted: "The more similar a neighbour is, the more its vote counts.",
  majority: "Every neighbour's vote counts the same.",
};

const [box, status] = [byId("query-text"), byId("try-status")];
const picker = new Picker(byId("try-picker"), byId("verdict"), save);
let shown = null; // The answer on the page, which is always for the text in the box.
let pending = null; // Aborts the request under way.
let undoRequest = null;
let isChanging = false;

function clearStatus() {
  pending?.abort();
  pending = undoRequest = null;
  byId("try-undo").hidden = true;
  status.textContent = "";
}

function clearAnswer() {
  clearStatus();
  shown = null;
  byId("result").hidden = true;
}

const storedCopy = ({ neighbors }) => neighbors.find((neighbor) => neighbor.identical);

function markedPassage({ snippet, marks, words }) {
  const mark = (text, share, most) =>
    withShare(element("mark", [text], { title: `${percent(share)} of the similarity` }), share / most);
  if (!snippet) return words.flatMap(([word, share]) => [mark(word, share, words[0][1]), " "]);
  const characters = Array.from(snippet); // Marks count code points, not UTF-16 units.
  const between = (start, end) => characters.slice(start, end).join("");
  const most = Math.max(...marks.map(([, , share]) => share), 1e-9);
  const parts = marks.flatMap(([start, end, share], position) => [
    between(marks[position - 1]?.[1] ?? 0, start),
    mark(between(start, end), share, most),
  ]);
  return [...parts, between(marks.at(-1)?.[1] ?? 0)];
}

function neighborItem(neighbor, position) {
  const notes = [
    neighbor.file ? [neighbor.file, neighbor.row].filter(Boolean).join(":") : neighbor.id,
    neighbor.identical && "the same text",
    neighbor.by_embedding && "found by its embedding",
    neighbor.copies > 1 && `${neighbor.copies} copies`,
  ];
  const figures = `vote ${neighbor.vote.toFixed(2)} · similarity ${neighbor.similarity.toFixed(2)}`;
  const heading = [element("bdi", [labelText(neighbor.label)]), element("span", [figures], { className: "quiet end" })];
  const parts = [
    element("p", heading, { className: "row" }),
    element("p", markedPassage(neighbor), { dir: "auto", className: "passage" }),
    element("p", [notes.filter(Boolean).join(" · ")], { className: "quiet small" }),
  ];
  return element("li", parts, { hidden: position >= FIRST_NEIGHBORS });
}

function describeVote({ neighbors }) {
  if (!neighbors.length) return "It shares no word with the index.";
  if (storedCopy({ neighbors }) && index.settings.vote === "ridge") {
    return "This very text is in the index, so the answer is the one stored for it.";
  }
  const voters = counted(neighbors.length, "neighbour");
  if (index.regression) return `The estimate comes from the numbers of ${voters}, weighted by their votes.`;
  const totals = new Map();
  for (const { label, vote } of neighbors) {
    for (const name of [label].flat()) totals.set(name, (totals.get(name) ?? 0) + vote);
  }
  const ranked = [...totals].sort((a, b) => b[1] - a[1]);
  const named = ranked.slice(0, NAMED_TOTALS).map(([name, total]) => `${total.toFixed(2)} for ${name}`);
  const rest = ranked.length > NAMED_TOTALS ? `, and less for ${counted(ranked.length - NAMED_TOTALS, "other label")}` : "";
  return `${voters} voted: ${named.join(", ")}${rest}.`;
}

function describeConfidence({ label, confidence }) {
  if (!confidence) return "";
  const threshold = label === null ? `, under the threshold of ${percent(index.settings.min_confidence)}` : "";
  return `${percent(confidence)} confidence${threshold}`;
}

function showAnswer(answer) {
  const { neighbors } = answer;
  const label = answer.value ?? (answer.labels?.length ? answer.labels : answer.label);
  byId("label").textContent = label === null ? "unsure" : labelText(label).replace(/^unsure$/, '"unsure"');
  byId("confidence").textContent = describeConfidence(answer);
  byId("correct-heading").textContent = `Store it under the right ${index.regression ? "number" : "label"}`;
  byId("vote").textContent = describeVote(answer);
  byId("vote-rule").textContent = neighbors.length
    ? `${VOTE_RULES[index.settings.vote]} The stronger a word's mark, the more it added to the similarity.`
    : "";
  byId("neighbors").replaceChildren(...neighbors.map(neighborItem));
  byId("more").hidden = neighbors.length <= FIRST_NEIGHBORS;
  byId("more").textContent = `Show all ${neighbors.length} neighbours`;
  const stored = index.regression ? [] : [storedCopy(answer)?.label ?? []].flat();
  picker.show(answer.top.map(({ label, confidence }) => [label, confidence]), stored);
  picker.clearSearch();
  byId("result").hidden = false;
}

async function classify() {
  clearStatus();
  clearProblem();
  const text = box.value;
  if (!text.trim()) {
    status.textContent = "There is no text to classify.";
    return box.focus();
  }
  const { signal } = (pending = new AbortController());
  status.textContent = "Classifying…";
  try {
    const [answer] = await Promise.all([
      call("classify", { text, explain: true, top: NUMBER_KEYS }, signal),
      refreshIndex(),
    ]);
    if (signal.aborted) return;
    showAnswer(answer);
    shown = { text, answer };
  } catch (error) {
    if (signal.aborted) return;
    clearAnswer();
    showProblem(error);
  }
  status.textContent = "";
}

/** Sends one change, shows the new answer, and returns the reply; null if the change failed. */
async function change(path, body) {
  const text = box.value;
  isChanging = true;
  clearProblem();
  status.textContent = "Saving…";
  try {
    const reply = await call(path, body);
    if (box.value === text) await classify();
    return reply;
  } catch (error) {
    status.textContent = "";
    showFailedChange(error);
    return null;
  } finally {
    isChanging = false;
  }
}

/** The request that takes a save back, or null if the earlier state is not known exactly. */
function reversal({ text, answer }, { added, relabelled }) {
  if (added) return ["forget", { texts: [text] }];
  const same = storedCopy(answer);
  const copiesAgreed = same?.copies === 1 || (answer.confidence === 1 && !index.multi_label);
  return relabelled && same && copiesAgreed ? ["add", { documents: [{ text, label: same.label }] }] : null;
}

async function save(label) {
  const before = shown;
  if (!before || isChanging) return;
  const same = storedCopy(before.answer);
  if (same && !reversal(before, { relabelled: 1 })) {
    if (!confirm(`This relabels all ${same.copies} stored copies of the text, and cannot be undone.`)) return;
  }
  const changes = await change("add", { documents: [{ text: before.text, label }] });
  if (!changes) return;
  const subject = box.value === before.text ? "" : " the earlier text";
  if (changes.skipped) status.textContent = "Not stored: the text is blank.";
  else if (changes.added || changes.relabelled) status.textContent = `Saved${subject} as ${labelText(label)}.`;
  else status.textContent = `It was already stored as ${labelText(label)}.`;
  undoRequest = reversal(before, changes);
  byId("try-undo").hidden = !undoRequest;
}

async function undo() {
  if (!undoRequest || isChanging || !(await change(...undoRequest))) return;
  undoRequest = null;
  byId("try-undo").hidden = true;
  status.textContent = "Undone.";
  byId("verdict").focus({ preventScroll: true }); // The button that had the focus is gone.
}

byId("query").addEventListener("submit", (event) => {
  event.preventDefault();
  classify();
});
box.addEventListener("input", clearAnswer);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("query").requestSubmit();
});
byId("try-undo").addEventListener("click", undo);
byId("more").addEventListener("click", () => {
  for (const item of byId("neighbors").children) item.hidden = false;
  byId("more").hidden = true;
});

export const trial = {
  section: byId("try"),
  undo,
  onKey: (event) => shown && picker.onKey(event),
  async open() {
    box.focus();
    if (box.value.trim()) await classify();
  },
};
