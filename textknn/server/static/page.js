// Texts and labels reach the page as text nodes only; the CSP refuses anything else.

const FIRST_NEIGHBORS = 5;
const byId = (id) => document.getElementById(id);

let shownText = ""; // what the answer on the page is about, however the box was edited since
let latestQuestion = 0;
let afterUnlocking = null;

function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", location.pathname);
  }
}

async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server does not answer: check that textknn serve is still running.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

/** Shows an action's failure. One that lacked the token is tried again once that is given. */
async function attempt(action) {
  byId("problem").hidden = byId("unlock").hidden = true;
  try {
    await action();
  } catch (error) {
    const isLocked = error.status === 401;
    afterUnlocking = action;
    byId("problem").textContent = isLocked
      ? "This needs the server's token: enter it, or open the link that textknn serve printed."
      : error.message;
    byId("problem").hidden = false;
    byId("unlock").hidden = !isLocked;
    if (isLocked) byId("token").focus();
  }
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function labelText(label) {
  return typeof label === "number" ? String(Number(label.toPrecision(6))) : [label].flat().join(", ");
}

function markedSnippet({ snippet, marks, words }) {
  if (!snippet) return words.flatMap(([word]) => [element("mark", [word]), " "]); // no text is kept
  const characters = Array.from(snippet); // marks count code points, not UTF-16 units
  const between = (start, end) => characters.slice(start, end).join("");
  const pieces = marks.flatMap(([start, end], place) => [
    between(marks[place - 1]?.[1] ?? 0, start),
    element("mark", [between(start, end)]),
  ]);
  return [...pieces, between(marks.at(-1)?.[1] ?? 0)];
}

function neighborRow(neighbor, place) {
  const origin = neighbor.file ? [neighbor.file, neighbor.row].filter(Boolean).join(":") : neighbor.id;
  const notes = [origin, neighbor.identical && "same text", neighbor.copies > 1 && `${neighbor.copies} copies`];
  const text = element("div", markedSnippet(neighbor), { dir: "auto" });
  const cells = [
    element("td", [labelText(neighbor.label)]),
    element("td", [neighbor.vote.toFixed(2)], { className: "number" }),
    element("td", [neighbor.similarity.toFixed(2)], { className: "number" }),
    element("td", [text, element("small", [notes.filter(Boolean).join(" · ")])]),
  ];
  return element("tr", cells, { hidden: place >= FIRST_NEIGHBORS });
}

function showAnswer(answer) {
  const { neighbors } = answer;
  const label = answer.value ?? (answer.labels?.length ? answer.labels : answer.label);
  // Rounded down, so that only a stored text shows as certain.
  const confidence = answer.confidence ? `${Math.floor(answer.confidence * 1000) / 10}% confidence` : "";
  byId("label").textContent = label === null ? "unsure" : labelText(label).replace(/^unsure$/, '"unsure"');
  byId("confidence").textContent = neighbors.length ? confidence : "it shares no word with the index";
  byId("neighbors").replaceChildren(...neighbors.map(neighborRow));
  byId("evidence").hidden = !neighbors.length;
  byId("more").hidden = neighbors.length <= FIRST_NEIGHBORS;
  byId("more").textContent = `Show all ${neighbors.length} neighbours`;
  byId("saved").textContent = byId("right-label").value = "";
  byId("result").hidden = false;
}

async function showHoldings() {
  const info = await call("info");
  const labels = Object.keys(info.labels);
  const kinds = info.regression ? "with numbers" : `under ${counted(labels.length, "label")}`;
  byId("holdings").textContent = `${counted(info.documents, "document")} ${kinds}`;
  byId("labels").replaceChildren(...labels.slice(0, 1000).map((label) => new Option(label, label)));
}

async function classify(text) {
  const question = ++latestQuestion;
  const answer = await call("classify", { text, explain: true });
  if (question !== latestQuestion) return;
  shownText = text;
  showAnswer(answer);
  await showHoldings();
}

async function correct(text, label) {
  await call("add", { documents: [{ text, label }] });
  await classify(text);
  byId("saved").textContent = `Saved as ${label}.`;
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(handle);
  });
}

onSubmit("ask", () => classify(byId("text").value));
onSubmit("correct", () => correct(shownText, byId("right-label").value));
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  byId("token").value = "";
  attempt(afterUnlocking);
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("ask").requestSubmit();
});
byId("more").addEventListener("click", () => {
  for (const row of byId("neighbors").rows) row.hidden = false;
  byId("more").hidden = true;
});
addEventListener("hashchange", takeTokenFromLink);

takeTokenFromLink();
attempt(showHoldings);
