// Starts the page: takes the token, switches between the views, and passes keys on to them.

import { call, clearProblem, refreshIndex, setToken, showProblem } from "./api.js";
import { byId, isTyping, setStatus } from "./dom.js";
import { picker } from "./picker.js";
import { offerTable } from "./progress.js";
import { queue } from "./queue.js";
import { renaming } from "./renaming.js";
import { trial } from "./trial.js";

const VIEWS = { text: queue, suspect: queue, group: queue, labels: renaming, try: trial };

let view = null;
let viewName = "";

/**
 * The printed link has the token in its fragment, which is removed from the address at once.
 * Returns whether a request was waiting for it.
 */
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  history.replaceState(null, "", `${location.pathname}${viewName && "#"}${viewName}`);
  return setToken(token);
}

function switchTo(name, available) {
  if (VIEWS[name] !== view) setStatus("");
  [viewName, view] = [name, VIEWS[name]];
  picker.hide();
  byId("dialog").close();
  byId("undo").hidden = byId("skip").hidden = true;
  for (const other of Object.values(VIEWS)) other.section.hidden = other !== view;
  byId("tabs").hidden = available.length < 2;
  for (const link of byId("tabs").children) {
    link.hidden = !available.includes(link.hash.slice(1));
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
}

async function open() {
  if (takeTokenFromLink()) return; // What was waiting goes on, and must not be swept away.
  clearProblem();
  try {
    const [{ views, table }] = await Promise.all([call("labelling/views"), refreshIndex()]);
    const wanted = location.hash.slice(1);
    offerTable(table);
    switchTo(views.includes(wanted) ? wanted : views[0], views);
    await view.open(viewName);
  } catch (error) {
    showProblem(error);
  }
}

/** The view's method that a key stands for, if any. */
function commandOf(event) {
  if (isTyping(event) || event.altKey || event.shiftKey) return undefined;
  if (event.ctrlKey || event.metaKey) return event.key.toLowerCase() === "z" ? "undo" : undefined;
  return { ArrowLeft: "undo", ArrowRight: "skip" }[event.key];
}

addEventListener("keydown", (event) => {
  // A key that is held down must not answer texts, or questions, that nobody has read.
  const onlyMoves = /^(Tab|ArrowUp|ArrowDown|PageUp|PageDown)$/.test(event.key);
  if (event.repeat && !onlyMoves && !isTyping(event)) return event.preventDefault();
  if (!view || event.defaultPrevented || byId("dialog").open) return;
  const command = commandOf(event);
  if (!command) return picker.onKey(event);
  event.preventDefault(); // The browser's own undo would take back the typing of the text.
  // Undo straight after a digit takes back that digit, which has not been saved yet.
  if (!picker.cancelDigit() || command === "skip") view[command]?.();
});
byId("undo").addEventListener("click", () => view.undo());
byId("skip").addEventListener("click", () => view.skip());
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  byId("token").value = "";
});
addEventListener("hashchange", open);
open();
