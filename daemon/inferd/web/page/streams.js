// A card for each stream and sender. The node draws the boxes and zones, so they always belong to the frame shown.

import { ask, pause } from "./api.js";
import { byId, heading, html, percent, pill, rounded, show } from "./dom.js";
import { loadImage, nameOf } from "./picture.js";

const HEALTH = {
  ok: ["good", "Live"],
  starting: ["", "Starting"],
  ended: ["", "Ended"],
  stalled: ["warn", "Stalled"],
  missing: ["warn", "No source"],
};
const FRAME_MS = 500;
const cards = new Map();

// A frame costs the node a JPEG, so only cards in sight ask for one.
const inSight = new WeakSet();
const sight = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) isIntersecting ? inSight.add(target) : inSight.delete(target);
});

function newCard(view) {
  const [screen, text] = [html("div", "screen"), html("div", "entry")];
  const card = { view, screen, text, element: html("article", "card", screen, text), gone: false };
  sight.observe(card.element);
  followFrames(card);
  return card;
}

async function followFrames(card) {
  const { stream, sender } = card.view;
  const path = `page/streams/${encodeURIComponent(stream)}${sender === null ? "" : `?${new URLSearchParams({ sender })}`}`;
  for (await pause(0); !card.gone; await pause(FRAME_MS)) {
    if (!card.view.pictures || card.view.health !== "ok" || !inSight.has(card.element)) continue;
    const image = await frame(path).catch(() => null);
    if (image) card.screen.replaceChildren(Object.assign(image, { alt: `The latest frame of ${stream}` }));
  }
}

async function frame(path) {
  const response = await ask(path);
  if (response.status !== 200) return null;
  const url = URL.createObjectURL(await response.blob());
  return loadImage(url).finally(() => URL.revokeObjectURL(url));
}

function chips({ state }) {
  const present = (counts, zone) =>
    Object.entries(counts ?? {})
      .filter(([, count]) => count)
      .map(([label, count]) => html("li", "", label, zone && html("span", "quiet", ` in ${zone}`), html("b", "", count)));
  const zones = Object.entries(state.zones ?? {}).flatMap(([zone, counts]) => present(counts, zone));
  return [...present(state.counts), ...zones];
}

// What a stream without boxes heard or measured last.
function reading({ best, score }) {
  if (best) return `${nameOf(best)} ${percent(best.score)}`;
  return score === null ? null : `score ${score.toPrecision(3)}`;
}

function caption(view) {
  const { stream, sender, model, health, problem, frames } = view;
  const found = chips(view);
  const details = [model, `${rounded(frames)} ${view.pictures ? "frames" : "windows"}`, reading(view)];
  return [
    heading(sender === null ? stream : `${stream} / ${sender}`, details, pill(...(HEALTH[health] ?? ["bad", "Failed"]))),
    problem && html("p", "error", problem),
    health === "ok" && (found.length ? html("ul", "chips", found) : html("p", "chips quiet", "Nothing now")),
  ];
}

export function showStreams(views) {
  const wanted = new Map(views.map((view) => [JSON.stringify([view.stream, view.sender]), view]));
  for (const [key, card] of cards) {
    if (wanted.has(key)) continue;
    card.gone = true;
    sight.unobserve(card.element);
    cards.delete(key);
  }
  for (const [key, view] of wanted) {
    if (!cards.has(key)) cards.set(key, newCard(view));
    const card = Object.assign(cards.get(key), { view });
    card.screen.hidden = !view.pictures;
    card.screen.classList.toggle("stale", view.health !== "ok");
    show(card.text, view, caption);
  }
  byId("streams-section").hidden = !views.length;
  show(byId("streams"), [...wanted.keys()], (keys) => keys.map((key) => cards.get(key).element));
}
