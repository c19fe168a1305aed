// The progress panel, with its curve of estimated accuracy and coverage.

import { byId, count, counted, percent } from "./dom.js";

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

export function showProgress({ labelled, pool, remaining, curve, precision, random_labelled, random_needed }) {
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
    : `The estimates start after ${counted(Math.max(random_needed - random_labelled, 1), "more random text")}. ` +
      "About one text in five is drawn at random. The rest are chosen for being hard.";
}
