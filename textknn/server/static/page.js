// Starts the page: takes the token, switches between the views, and passes keys on to them.

import { call, clearProblem, refreshIndex, setToken, showProblem } from "./api.js";
import { byId, isTyping } from "./dom.js";
import { queue } from "./queue.js";
import { trial } from "./trial.js";

let view = null;
let viewName = "";

/** The printed link has the token in its fragment, which is removed from the address at once. */
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  setToken(token);
  history.replaceState(null, "", `${location.pathname}${viewName && "#"}${viewName}`);
}

function switchTo(name, available) {
  [viewName, view] = [name, name === "try" ? trial : queue];
  for (const other of [trial, queue]) other.section.hidden = other !== view;
  byId("tabs").hidden = available.length < 2;
  for (const link of byId("tabs").children) {
    link.hidden = !available.includes(link.hash.slice(1));
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
}

async function open() {
  takeTokenFromLink();
  clearProblem();
  try {
    const [{ views }] = await Promise.all([call("labelling/views"), refreshIndex()]);
    const wanted = location.hash.slice(1);
    switchTo(views.includes(wanted) ? wanted : views[0], views);
    await view.open(viewName);
  } catch (error) {
    if (!view) trial.section.hidden = false;
    showProblem(error);
  }
}

addEventListener("keydown", (event) => {
  // A key that is held down must not answer texts, or questions, that nobody has read.
  const onlyMoves = /^(Tab|ArrowUp|ArrowDown|PageUp|PageDown)$/.test(event.key);
  if (event.repeat && !onlyMoves && !isTyping(event)) return event.preventDefault();
  if (!view || event.defaultPrevented || event.target.closest("dialog")) return;
  const hasModifier = event.ctrlKey || event.metaKey;
  const isArrowFree = !isTyping(event) && !hasModifier && !event.altKey && !event.shiftKey;
  if (isArrowFree && event.key === "ArrowRight") view.skip?.();
  else if (isArrowFree && event.key === "ArrowLeft") view.undo();
  else if (hasModifier && !event.shiftKey && event.key === "z" && !isTyping(event)) view.undo();
  else view.onKey(event);
});
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  byId("token").value = "";
  open();
});
addEventListener("hashchange", open);
open();
