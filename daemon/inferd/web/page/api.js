// Requests to the node. The token travels in a header, never in a cookie or a URL.

const KEY = "inferd-token";

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(KEY, token.trim());

export function ask(path, { timeoutMs = 10000, ...options } = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(timeoutMs) });
}

// A hidden tab costs the node nothing.
export async function pause(ms) {
  await new Promise((resume) => setTimeout(resume, ms));
  while (document.hidden) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}
