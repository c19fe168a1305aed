// Why a text got its answer: the neighbours, their matching passages, and how their votes add up.

import { index } from "./api.js";
import { byId, counted, element, labelText, percent, withShare } from "./dom.js";

const FIRST_NEIGHBORS = 5;
const NAMED_TOTALS = 3;
const VOTE_RULES = {
  ridge:
    "A neighbour's vote is what it adds to the others in matching the text, so one that repeats " +
    "them counts for little, or even against its label. Small labels then get a boost.",
  weighted: "The more similar a neighbour is, the more its vote counts.",
  majority: "Every neighbour's vote counts the same.",
};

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

/** Why the label with the most votes did not win, if it did not. `scores` are the final votes. */
function describeUpset(totals, scores) {
  const [[winner, score]] = scores;
  const [leader] = [...totals].find(([name]) => name !== winner) ?? [];
  if (leader === undefined || totals.get(leader) < totals.get(winner) - 1e-6) return "";
  const leaderScore = new Map(scores).get(leader);
  if (score < leaderScore - 1e-6) return ` The index's label weights then favour ${winner}.`;
  if (score - leaderScore < 1e-6) return ` The tie goes to ${winner}, whose neighbours are at least as near.`;
  const sizes = `${winner} has ${counted(index.labels[winner], "document")} and ${leader} has ${index.labels[leader]}`;
  return (
    ` Each total is then scaled, so that a large label cannot win by its size alone (${sizes}).` +
    ` That gives ${score.toFixed(2)} for ${winner} against ${leaderScore.toFixed(2)} for ${leader}.`
  );
}

function describeVote({ neighbors, scores, is_stored_answer }) {
  if (!neighbors.length) return "It shares no word with the index.";
  if (is_stored_answer) return "This very text is in the index, so the answer is the one stored for it.";
  const voters = counted(neighbors.length, "neighbour");
  if (index.regression) return `The estimate comes from the numbers of ${voters}, weighted by their votes.`;
  const totals = new Map(scores.map(([name]) => [name, 0]));
  for (const { label, vote } of neighbors) {
    for (const name of [label].flat()) totals.set(name, (totals.get(name) ?? 0) + vote);
  }
  const ranked = [...totals].sort((a, b) => b[1] - a[1]);
  const shown = ranked.filter(([name], rank) => rank < NAMED_TOTALS || name === scores[0][0]);
  const named = shown.map(([name, total]) => `${total.toFixed(2)} for ${name}`).join(", ");
  const others = ranked.length - shown.length;
  const rest = others ? `, and less for ${counted(others, "other label")}` : "";
  return `${voters} voted: ${named || "for no label"}${rest}.${scores.length ? describeUpset(new Map(ranked), scores) : ""}`;
}

export function explain(answer) {
  const { neighbors } = answer;
  byId("vote").textContent = describeVote(answer);
  byId("vote-rule").textContent = neighbors.length
    ? `${VOTE_RULES[index.settings.vote]} The stronger a word's mark, the more it added to the similarity.`
    : "";
  byId("neighbors").replaceChildren(...neighbors.map(neighborItem));
  byId("more").hidden = neighbors.length <= FIRST_NEIGHBORS;
  byId("more").textContent = `Show all ${neighbors.length} neighbours`;
}

byId("more").addEventListener("click", () => {
  for (const item of byId("neighbors").children) item.hidden = false;
  byId("more").hidden = true;
});
