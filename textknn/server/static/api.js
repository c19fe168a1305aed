// Requests to the service, the token, and what is known about the index. Every address is relative,
// so that the page works under a proxy's path prefix.

import { byId, counted } from "./dom.js";

const TOKEN_KEY = `textknn token for ${location.pathname}`;

/** The latest reply from /info, with `names` for its labels, largest first. */
export const index = { names: [], settings: {} };

export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
}

export async function call(path, body, signal) {
  // A header cannot hold other characters, and a token with one is wrong in any case.
  const token = sessionStorage.getItem(TOKEN_KEY)?.replace(/[^!-~]/g, "?");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify(body),
    signal,
  }).catch(() => {
    throw new Error("The server does not answer: check that textknn is still running.");
  });
  const reply = await response.json().catch(() => null); // A proxy's own errors are not JSON.
  if (response.ok && reply) return reply;
  const isLocked = response.status === 401 || response.status === 403;
  const lock = token ? "That token is wrong." : "This page needs the server's token.";
  const message = isLocked
    ? `${lock} Open the link that textknn printed, or enter the token here.`
    : (reply?.error ?? `The request failed with status ${response.status}.`);
  throw Object.assign(new Error(message), { status: response.status, isLocked });
}

export function clearProblem() {
  byId("problem").textContent = "";
  byId("unlock").hidden = true;
}

export function showProblem(error, outcome = "") {
  byId("problem").textContent = `${outcome} ${error.message}`.trim();
  byId("unlock").hidden = !error.isLocked;
  if (error.isLocked) byId("token").focus();
  byId("problem").scrollIntoView({ block: "nearest" });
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
  byId("holdings").textContent = `${counted(info.documents, "document")} ${kinds}`;
}
