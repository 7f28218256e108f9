// An event in words. `kind` is what its stream takes: "picture", "audio", "readings" or something else.

import { rounded } from "./dom.js";
import { spelt } from "./picture.js";

const WORDS = {
  picture: { enter: "came into view", dwell: "has stayed in view", leave: "left", lost: "was lost sight of" },
  audio: { enter: "was heard", dwell: "is still heard", leave: "fell silent", lost: "could no longer be listened for" },
  readings: { enter: "began", dwell: "has gone on", leave: "ended", lost: "could no longer be followed" },
};

export const subjectOf = ({ event, rule, box, zone, stream, label }) => (event === "rule" ? rule : event === "answer" && !box ? (zone ?? stream) : label);

export function happening({ event, zone, line, direction, dwell_ms: dwellMs, reason, answer, settled, box, active, value, label, speed_kmh: speed }, kind) {
  const words = WORDS[box ? "picture" : kind] ?? WORDS.readings;
  const stay = dwellMs >= 1000 ? `${rounded(Math.round(dwellMs / 1000))} s` : null;
  const known = answer === undefined || answer === null ? "" : ` (${spelt(answer)})`;
  const pace = speed ? ` at ${rounded(speed)} km/h` : "";
  if (event === "rule") return `${active ? "started" : "ended"}${label ? ` for ${label}${known}` : ""}${value === undefined ? "" : ` at ${spelt(value)}`}`;
  if (event === "answer" && answer === null) return "has no answer";
  if (event === "answer") return `${box ? "" : "now "}${settled ? "is" : "may be"} ${spelt(answer)}`;
  if (event === "cross") return `crossed ${line}, ${direction}${pace}${known}`;
  if (event === "dwell") return `${zone ? `has stayed in ${zone}` : words.dwell}${stay ? ` for ${stay}` : ""}`;
  if (event === "enter") return `${zone ? `entered ${zone}` : words.enter}${known}`;
  if (reason && reason !== "gone") return `${words.lost}${zone ? ` in ${zone}` : ""}`;
  return `${zone ? `left ${zone}` : words.leave}${stay ? ` after ${stay}` : ""}${known}`;
}
