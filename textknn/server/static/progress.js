// The progress panel: the curve of estimated accuracy and coverage, whether to go on, and the download.

import { call, clearProblem, send, showProblem } from "./api.js";
import { byId, count, counted, element, percent, setStatus } from "./dom.js";
import { hold } from "./pace.js";

const PLOT = { left: 38, right: 312, top: 8, bottom: 156 }; // Within the SVG's viewBox.

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function drawCurve(points) {
  const most = Math.max(...points.map((point) => point.labelled), 1);
  const x = (labelled) => PLOT.left + ((PLOT.right - PLOT.left) * labelled) / most;
  const y = (share) => PLOT.bottom - (PLOT.bottom - PLOT.top) * share;
  const path = (field) => points.map((point) => `${x(point.labelled)},${y(point[field])}`);
  const grid = [0, 0.5, 1].flatMap((share) => [
    shape("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(share), y2: y(share) }),
    shape("text", { x: PLOT.left - 5, y: y(share) + 4 }, percent(share)),
  ]);
  const last = points.at(-1);
  if (!last) return grid;
  return [
    ...grid,
    shape("text", { x: PLOT.left + 6, y: PLOT.bottom + 18 }, "0"),
    shape("text", { x: PLOT.right, y: PLOT.bottom + 18 }, `${count(most)} labelled`),
    shape("polygon", { class: "band accuracy", points: [...path("low"), ...path("high").reverse()].join(" ") }),
    ...["coverage", "accuracy"].flatMap((field) => [
      shape("polyline", { class: field, points: path(field).join(" ") }),
      shape("circle", { class: field, cx: x(last.labelled), cy: y(last[field]), r: 3.5 }),
    ]),
  ];
}

function showProgress({ labelled, pool, remaining, curve, precision, advice, words }) {
  const last = curve.at(-1);
  byId("labelled").textContent = count(labelled);
  byId("remaining").textContent = pool ? `${counted(remaining, "text")} left` : "";
  byId("accuracy").textContent = last ? percent(last.accuracy) : "–";
  byId("coverage").textContent = last ? percent(last.coverage) : "–";
  byId("curve").replaceChildren(...drawCurve(curve));
  byId("curve-note").textContent = last
    ? `At ${count(last.labelled)} labelled, accuracy is probably between ${percent(last.low)} and ` +
      `${percent(last.high)}. Coverage is the share of texts that can be answered with ` +
      `${percent(precision)} precision.` +
      (last.coverage ? "" : " It stays at 0% until there is enough evidence for that.")
    : "";
  const text = remaining ? words : "No text is left to label.";
  const isOver = pool > 0 && (!remaining || advice.stage === "finished");
  byId("advice").textContent = pool && !isOver ? text : "";
  byId("finish-text").textContent = text;
  if (byId("finish").hidden === isOver) hold(); // The banner moves the buttons.
  byId("finish").hidden = !isOver;
}

let requests = 0;

/** Updates the panel, without delaying the next item. Requests do not pile up. */
export async function refreshProgress() {
  if (requests++) return;
  try {
    showProgress(await call("labelling/progress"));
  } catch (error) {
    byId("curve-note").textContent = `These figures may be out of date. ${error.message}`;
  }
  const isStale = requests > 1;
  requests = 0;
  if (isStale) refreshProgress();
}

async function download(name) {
  clearProblem();
  setStatus("Labelling the whole table…");
  try {
    const href = URL.createObjectURL(await (await send("labelling/table")).blob());
    element("a", [], { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    setStatus(`Downloaded ${name}.`);
  } catch (error) {
    setStatus("");
    showProblem(error, "There is no download:");
  }
}

/** Offers the labelled table under this file name, or not at all if it is null. */
export function offerTable(name) {
  for (const offer of document.querySelectorAll(".download")) {
    Object.assign(offer, { hidden: !name, onclick: () => download(name) });
  }
}
