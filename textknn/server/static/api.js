// Requests to the service, the token, and what is known about the index. Every address is relative,
// so that the page works under a proxy's path prefix.

import { byId, counted } from "./dom.js";

const TOKEN_KEY = `textknn token for ${location.pathname}`;

/** The latest reply from /info, with `names` for its labels, largest first. */
export const index = { names: [], settings: {} };

const waiting = []; // Resumes each request that was refused for its token.

/** Keeps the token, and returns whether a request was waiting for it. */
export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
  const resumed = waiting.splice(0);
  clearProblem();
  for (const resume of resumed) resume();
  return resumed.length > 0;
}

function askForToken(refused) {
  const cause = refused ? "That token is wrong." : "This page needs the server's token.";
  byId("problem").textContent =
    `${cause} Open the link that textknn printed, or enter the token here. Your last step waits until then.`;
  byId("unlock").hidden = false;
  byId("token").focus();
  return new Promise((resume) => waiting.push(resume));
}

/** The response to a request. One that lacks the right token is sent again once there is a new one. */
export async function send(path, body, signal) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  // A header cannot hold other characters, and a token with one is wrong in any case.
  const signature = token && { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` };
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...signature },
    body: JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new Error("The server does not answer: check that textknn is still running.");
  });
  if (response.ok) return response;
  if (response.status === 401 || response.status === 403) {
    if (token === sessionStorage.getItem(TOKEN_KEY)) await askForToken(token);
    return send(path, body, signal);
  }
  const reply = await response.json().catch(() => null); // A proxy's own errors are not JSON.
  const message = reply?.error ?? `The request failed with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const call = async (path, body, signal) => (await send(path, body, signal)).json();

export function clearProblem() {
  if (waiting.length) return; // The request for the token must stay.
  byId("problem").textContent = "";
  byId("unlock").hidden = true;
}

export function showProblem(error, outcome = "") {
  byId("problem").textContent = `${outcome} ${error.message}`.trim();
}

/** Unless the request itself was refused, a change may still have been stored. */
export function showFailedChange(error) {
  const isCertain = error.status < 500;
  showProblem(error, isCertain ? "Nothing was changed:" : "The change may not have been stored:");
}

export async function refreshIndex() {
  const info = await call("info");
  const names = Object.keys(info.labels).sort((a, b) => info.labels[b] - info.labels[a]);
  Object.assign(index, info, { names });
  const kinds = info.regression ? "with numbers" : `under ${counted(names.length, "label")}`;
  byId("holdings").textContent = `${counted(info.documents - info.descriptions, "document")} ${kinds}`;
}
