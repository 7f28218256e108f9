// What an event has to show: its picture with its own box, its sound, and its clip.

import { ask } from "./api.js";
import { button, html, joined } from "./dom.js";
import { loadImage } from "./picture.js";
import { titleOf } from "./streams.js";
import { enlarge, present } from "./viewer.js";

const TRIES = 5; // a file may be stored a moment after its event
const fetched = (route, id) => ask(`${route}/${encodeURIComponent(id)}`, { timeoutMs: 120000 }).catch(() => null);
const titled = (event) => joined([event.rule ?? event.label, titleOf(event)]);

async function withImage(response, use) {
  const url = URL.createObjectURL(await response.blob());
  await use(await loadImage(url));
  URL.revokeObjectURL(url);
}

// Fetched afresh, since a better picture may have taken the first one's place. The box comes with the picture.
async function enlargePicture(event) {
  const response = await fetched("evidence", event.evidence);
  if (!response?.ok) return present(titled(event), html("p", "error", "The picture has made way for newer ones."));
  const sighting = JSON.parse(response.headers.get("Inferd-Sighting"));
  const detections = sighting?.box ? [{ label: event.label, ...sighting }] : [];
  return withImage(response, (image) => enlarge(titled(event), { image, result: { image: { width: image.naturalWidth, height: image.naturalHeight }, detections } }));
}

async function play(event, tag, route, id) {
  const response = await fetched(route, id);
  if (!response?.ok) return present(titled(event), html("p", "error", (await response?.json())?.error ?? "The node did not answer."));
  const player = Object.assign(html(tag), { controls: true, autoplay: true, src: URL.createObjectURL(await response.blob()) });
  player.onerror = () => player.replaceWith(html("p", "error", "This browser cannot play it. It may be H.265: set the camera to H.264."));
  return present(titled(event), player);
}

// A canvas keeps only the thumbnail's pixels.
function thumbnail(image, event) {
  const canvas = Object.assign(html("canvas"), { width: Math.ceil((100 * image.naturalWidth) / image.naturalHeight), height: 100 });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return Object.assign(button(canvas, () => enlargePicture(event)), { ariaLabel: `Enlarge the picture of this ${event.label}` });
}

async function fill(slot, event) {
  for (let tries = 0; tries < TRIES && slot.isConnected; tries += 1) {
    const response = await fetched("evidence", event.evidence);
    const type = response?.ok && response.headers.get("Content-Type");
    if (type === "image/jpeg") return withImage(response, (image) => slot.append(thumbnail(image, event)));
    if (type) return type.startsWith("audio/") && slot.append(button("Listen", () => play(event, "audio", "evidence", event.evidence)));
    await new Promise((resume) => setTimeout(resume, 1000));
  }
  return null;
}

// Only rows in sight fetch anything.
const waiting = new WeakMap();
const sight = new IntersectionObserver((changes) => {
  for (const { target } of changes.filter((change) => change.isIntersecting || !change.target.isConnected)) {
    sight.unobserve(target);
    fill(target, waiting.get(target)).catch(() => null);
  }
}, { rootMargin: "100% 0px" });

export function mediaOf(event) {
  const slot = event.evidence && html("span", "thumbnail");
  if (slot) {
    waiting.set(slot, event);
    sight.observe(slot);
  }
  return [event.clip && button("Play", () => play(event, "video", "clips", event.clip)), slot];
}

export const forgetMedia = (row) => row.querySelectorAll(".thumbnail").forEach((slot) => sight.unobserve(slot));
