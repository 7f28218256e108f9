// A small plot of one value a second, from zero up to its peak.

import { html, quantity, rounded, svg } from "./dom.js";

const LONGEST_GAP_S = 10;
const SMOOTHING_S = 5;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

// Counts a second are too jagged to read at low rates.
export const smoothed = (counts) =>
  counts.map((_, second) => {
    const recent = counts.slice(Math.max(0, second + 1 - SMOOTHING_S), second + 1);
    return sum(recent) / recent.length;
  });

// Runs of [x, y] points, which bridge a few seconds without a value and break at more.
function stretches(values, top) {
  const found = [];
  values.forEach((value, second) => {
    if (value === null) return;
    if (!found.length || second - found.at(-1).at(-1)[0] > LONGEST_GAP_S) found.push([]);
    found.at(-1).push([second, (100 - (value / top) * 94).toFixed(1)]);
  });
  return found;
}

function curve(values, top) {
  const parts = stretches(values, top);
  const line = parts.map((points) => `M${points.join("L")}`).join("");
  const dots = parts.filter((points) => points.length === 1).map(([point]) => `M${point}h0`).join("");
  const area = parts.map((points) => `M${points[0][0]},100L${points.join("L")}V100Z`).join("");
  return Object.entries({ area, line, "line dot": dots }).map(([kind, d]) => d && svg("path", { class: kind, d }));
}

export function plot({ kind, title, unit, values, failures = [] }) {
  const peak = Math.max(0, ...values);
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, `${title}: at most ${rounded(peak)} ${unit} in the last two minutes`),
    peak && curve(values, peak),
    failures.map((count, second) => count && svg("path", { class: "line failed", d: `M${second},100v-14` })),
  );
  const now = html("b", "", quantity(values.findLast((value) => value !== null), unit));
  const caption = html("figcaption", "", html("span", "quiet", title), now);
  return html("figure", `plot ${kind}`, caption, html("span", "peak", peak ? rounded(peak) : ""), drawing);
}
