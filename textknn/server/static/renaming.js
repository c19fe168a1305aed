// The "Labels" view: every label with its size, to be renamed or merged.

import { call, clearProblem, index, refreshIndex, showFailedChange } from "./api.js";
import { ask } from "./dialog.js";
import { button, byId, counted, element, withShare } from "./dom.js";
import { findLabel } from "./labels.js";
import { change } from "./pace.js";

let descriptions = []; // Pairs of a label and a text that describes it. Each is stored as a document.

async function refresh() {
  [{ descriptions }] = await Promise.all([call("labelling/descriptions"), refreshIndex()]);
}

const describing = (label) => descriptions.filter(([name]) => name === label).map(([, text]) => text);

const sizeOf = (label) => (index.labels[label] ?? 0) - describing(label).length;

async function rename(label, typed) {
  await refresh(); // A label that was made elsewhere must not be merged with unasked.
  const other = findLabel(typed);
  const isMerge = other !== undefined && other !== label;
  const to = isMerge ? other : typed;
  const note = `Its ${counted(sizeOf(label), "document")} will be labelled “${to}”. This cannot be undone.`;
  if (isMerge && !(await ask(`Merge “${label}” into “${to}”?`, note, [{ text: "Merge", value: true }]))) return;
  await change(async () => {
    clearProblem();
    await call("labelling/rename", { label, to });
    await refresh();
    showLabels(to);
    return isMerge ? `Merged ${label} into ${to}.` : `Renamed ${label} to ${to}.`;
  });
}

function edit(item, label) {
  const field = element("input", [], { value: label, required: true, dir: "auto", ariaLabel: `New name for ${label}` });
  field.setAttribute("list", "label-names");
  const cancel = () => showLabels(label);
  const onsubmit = (event) => {
    event.preventDefault();
    if (field.value.trim() === label) cancel();
    else rename(label, field.value.trim()).catch(showFailedChange);
  };
  const parts = [field, element("button", ["Save"], { className: "primary" }), button(["Cancel"], cancel)];
  const onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) cancel();
  };
  item.replaceChildren(element("form", parts, { className: "row", onsubmit, onkeydown }));
  field.focus();
  field.select();
}

/** Lists the labels by name, so that near-twins stand together, and puts the focus on one. */
function showLabels(focused) {
  const names = index.names.toSorted((a, b) => a.localeCompare(b));
  const items = names.map((label) => {
    const note = [counted(sizeOf(label), "document"), ...describing(label)].join(" · ");
    const named = element("p", [element("bdi", [label]), element("span", [note], { className: "quiet small" })]);
    const start = button(["Rename"], () => edit(item, label), { ariaLabel: `Rename ${label}` });
    const item = element("li", [named, start], { className: "row" });
    return withShare(item, sizeOf(label) / index.labels[index.names[0]]);
  });
  byId("task").textContent = counted(names.length, "label");
  byId("label-list").replaceChildren(...items);
  byId("label-names").replaceChildren(...names.map((value) => element("option", [], { value })));
  items[names.indexOf(focused)]?.lastChild.focus();
}

export const renaming = {
  section: byId("labels"),
  async open() {
    await refresh();
    if (!renaming.section.hidden) showLabels();
  },
};
