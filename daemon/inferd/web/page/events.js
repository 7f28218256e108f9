// The latest events, with their pictures where the node keeps evidence.

import { ask } from "./api.js";
import { button, byId, html, joined, rounded, show } from "./dom.js";
import { loadImage, spelt } from "./picture.js";
import { titleOf } from "./streams.js";
import { enlarge } from "./viewer.js";

const MOST_TRIES = 5; // a picture may be stored a moment after its event
const rows = new Map();
const pictures = new Map(); // by evidence id and whether the best has come

function happening({ event, zone, line, direction, dwell_ms: dwellMs, reason, answer, settled, box }) {
  const stay = dwellMs >= 1000 ? `${rounded(Math.round(dwellMs / 1000))} s` : null;
  if (event === "answer" && answer === null) return "has no answer";
  if (event === "answer") return `${box ? "" : "now "}${settled ? "is" : "may be"} ${spelt(answer)}`;
  if (event === "cross") return `crossed ${line}, ${direction}`;
  if (event === "dwell") return `has stayed in ${zone ?? "view"}${stay ? ` for ${stay}` : ""}`;
  if (event === "enter") return zone ? `entered ${zone}` : "came into view";
  if (reason && reason !== "gone") return `was lost sight of${zone ? ` in ${zone}` : ""}`;
  return `left${zone ? ` ${zone}` : ""}${stay ? ` after ${stay}` : ""}`;
}

function when(time) {
  const moment = new Date(time);
  return moment.toDateString() === new Date().toDateString() ? moment.toLocaleTimeString() : moment.toLocaleString();
}

function newRow(event) {
  const sentence = html("p", "", html("b", "", event.event === "answer" && !event.box ? (event.zone ?? event.stream) : event.label), ` ${happening(event)}`);
  const slot = html("span", "thumbnail");
  return { slot, element: html("li", "row", html("div", "", sentence, html("p", "quiet", joined([titleOf(event), when(event.time)]))), slot) };
}

async function fetchPicture(id, picture) {
  Object.assign(picture, { busy: true, tries: picture.tries + 1 });
  const response = await ask(`evidence/${encodeURIComponent(id)}`).catch(() => null);
  if (response?.ok && response.headers.get("Content-Type") === "image/jpeg") {
    picture.image = await response.blob().then((blob) => loadImage(URL.createObjectURL(blob))).catch(() => null);
  } else if (response?.ok) picture.tries = MOST_TRIES; // a sound, or readings
  picture.busy = false;
}

// `sighting` has the box that belongs to this picture, if an event in the list gives it.
function thumbnail(event, image, sighting) {
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const detections = sighting?.box ? [{ label: event.label, score: sighting.score, box: sighting.box }] : [];
  const small = Object.assign(image.cloneNode(), { alt: `Enlarge the picture of this ${event.label}` });
  return button(small, () => enlarge(joined([event.label, titleOf(event)]), { image, result: { image: size, detections } }));
}

export function showEvents(events) {
  const [wanted, used] = [new Map(events.map((event) => [`${event.stream} ${event.boot} ${event.seq}`, event])), new Set()];
  for (const [key, event] of wanted) {
    if (!rows.has(key)) rows.set(key, newRow(event));
    if (!event.evidence) continue;
    const track = events.filter(({ evidence }) => evidence === event.evidence);
    const best = track.find((other) => other.best)?.best;
    const version = `${event.evidence} ${Boolean(best)}`;
    if (!pictures.has(version)) pictures.set(version, { tries: 0 });
    const [picture, row] = [pictures.get(version), rows.get(key)];
    if (picture.image) row.version = version;
    used.add(version).add(row.version); // the first picture can be enlarged until the best replaces it
    const sighting = best ?? track.find((other) => other.event === "enter" && !other.zone);
    if (picture.image) show(row.slot, version, () => thumbnail(event, picture.image, sighting));
    else if (!picture.busy && picture.tries < MOST_TRIES) fetchPicture(event.evidence, picture);
  }
  for (const key of rows.keys()) if (!wanted.has(key)) rows.delete(key);
  for (const [version, { image }] of pictures) {
    if (used.has(version)) continue;
    if (image) URL.revokeObjectURL(image.src);
    pictures.delete(version);
  }
  byId("events-section").hidden = !events.length;
  show(byId("events"), [...wanted.keys()], (keys) => keys.map((key) => rows.get(key).element));
}
