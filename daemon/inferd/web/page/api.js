// Requests to the node. The token travels in a header, never in a cookie or a URL.

const KEY = "inferd-token";

let token = sessionStorage.getItem(KEY);

export const tryToken = (typed) => (token = typed.trim());

// Only a token that the node has taken outlasts a reload of the page.
export const keepToken = () => token !== null && sessionStorage.setItem(KEY, token);

// Gives whether the token that has just been refused was "kept", "typed" or absent.
export function dropToken() {
  const was = token !== null && (token === sessionStorage.getItem(KEY) ? "kept" : "typed");
  sessionStorage.removeItem(KEY);
  token = null;
  return was;
}

export function ask(path, { timeoutMs = 10000, ...options } = {}) {
  const headers = token === null ? {} : { Authorization: `Bearer ${token}` };
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(timeoutMs) });
}

// Null unless the node gives it.
export const askJson = (path) => ask(path).then((response) => (response.status === 200 ? response.json() : null)).catch(() => null);

// A hidden tab costs the node nothing.
export async function pause(ms) {
  await new Promise((resume) => setTimeout(resume, ms));
  while (document.hidden) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}
