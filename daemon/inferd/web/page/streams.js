// A card for each stream and sender. A frame comes with its own result, so boxes and counts belong to what is shown.

import { ask, pause } from "./api.js";
import { shapesOf, standsIn } from "./areas.js";
import { ago, button, byId, counted, heading, html, joined, pill, rounded, scored, show, when } from "./dom.js";
import { edit } from "./editor.js";
import { annotated, loadImage, nameOf, spelt, valueOf } from "./picture.js";
import { trendPlot } from "./plots.js";
import { enlarge } from "./viewer.js";

const HEALTH = {
  ok: ["good", "Live"],
  starting: ["", "Starting"],
  ended: ["", "Ended"],
  off: ["", "Off"],
  stalled: ["warn", "Stalled"],
  missing: ["warn", "No source"],
  silent: ["bad", "No contact"],
};
const FRAME_MS = 500;
const cards = new Map();

// A frame costs the node a JPEG, so only cards in sight ask for one.
const inSight = new WeakSet();
const sight = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) isIntersecting ? inSight.add(target) : inSight.delete(target);
});

export const titleOf = ({ stream, sender }) => (sender === null || sender === undefined ? stream : `${stream} / ${sender}`);

function newCard(view) {
  const card = { view, screen: html("div", "screen"), text: html("div", "entry"), age: html("p", "quiet age"), scene: null, gone: false };
  const enlarged = button("Enlarge", () => enlarge(titleOf(view), card.scene));
  card.foot = html("div", "row foot", card.age, enlarged, button("Draw", () => edit(view.stream, card.view.areas, card.scene)));
  card.element = html("article", "card", card.screen, card.text, card.foot);
  sight.observe(card.element);
  followFrames(card);
  return card;
}

async function followFrames(card) {
  for (await pause(0); !card.gone; await pause(FRAME_MS)) {
    const { kind, health, frame } = card.view;
    const mayBeNew = health === "ok" || (health !== "silent" && frame && frame !== card.scene?.frame);
    if (kind === "picture" && mayBeNew && inSight.has(card.element)) await fetchFrame(card).catch(() => null);
  }
}

async function fetchFrame(card) {
  const { stream, sender, areas } = card.view;
  const query = new URLSearchParams({ ...(sender !== null && { sender }), seen: card.scene?.frame ?? "" });
  const response = await ask(`page/streams/${encodeURIComponent(stream)}?${query}`);
  if (response.status !== 200) return;
  const { jpeg, result, trails, frame, age_s } = await response.json();
  const takenAt = Date.now() - age_s * 1000;
  const image = Object.assign(await loadImage(`data:image/jpeg;base64,${jpeg}`), { alt: `The latest frame of ${stream}` });
  const upright = { ...result, image: { ...result.image, orientation: 1 } }; // the node has turned it
  const scene = { image, result: upright, trails, shapes: shapesOf(areas), frame, takenAt };
  card.screen.replaceChildren(await annotated(scene));
  card.scene = scene;
  render(card);
}

// As [label, zone, count]. The stream's own counts wait for proof, so they may lag the frame.
function counts({ state, health, areas }, scene) {
  const detections = scene?.result.detections;
  if (!detections) {
    if (health !== "ok" && !Object.values(state.counts ?? {}).some(Boolean)) return null; // an alarm outlasts silence
    const places = [[null, state.counts ?? {}], ...Object.entries(state.zones ?? {})];
    return places.flatMap(([zone, labels]) => Object.entries(labels).map(([label, count]) => [label, zone, count]));
  }
  const tally = (zone, found) => [...new Set(found.map(nameOf))].map((label) => [label, zone, found.filter((one) => nameOf(one) === label).length]);
  const zones = areas.zones.flatMap(([zone, polygon]) => tally(zone, detections.filter(({ box }) => standsIn(polygon, box))));
  return [...tally(null, detections), ...zones];
}

function chips(rows, live) {
  const chip = ([label, zone, count]) => html("li", "", label, zone && html("span", "quiet", ` in ${zone}`), html("b", "", count));
  const present = rows.filter(([, , count]) => count);
  return present.length ? html("ul", "chips", present.map(chip)) : html("p", "chips quiet", live ? "Nothing now" : "Nothing in this frame");
}

function totals(lines) {
  const rows = Object.entries(lines).flatMap(([line, labels]) => {
    const crossed = Object.entries(labels).filter(([, total]) => total.in || total.out);
    return (crossed.length ? crossed : [["", { in: 0, out: 0 }]]).map(([label, total]) => [line, label, rounded(total.in), rounded(total.out)]);
  });
  const cells = (tag, texts) => html("tr", "", texts.map((text) => html(tag, tag === "th" && "quiet", text)));
  return rows.length > 0 && html("table", "totals", cells("th", ["Line", "Label", "In", "Out"]), rows.map((row) => cells("td", row)));
}

// What a stream without boxes saw, heard or measured last.
function reading(result) {
  const best = result.classes?.[0];
  if (best) return `${nameOf(best)} ${scored(best.score)}`;
  return valueOf(result) ?? (typeof result.score === "number" ? `score ${result.score.toPrecision(3)}` : null);
}

// Of a stream without pictures, however long ago that was.
function lastReading({ latest, limits, trend }) {
  if (!latest.time) return null;
  const details = joined([...limits.map(([name, value]) => `${name} ${spelt(value)}`), when(latest.time)]);
  return [html("p", "reading", html("b", "", reading(latest) ?? "Nothing"), html("span", "quiet", details)), trend?.length > 1 && trendPlot(trend, limits)];
}

function verdicts({ rules = {}, answers = {}, answer = null }) {
  const said = [...Object.entries(answers), ...(answer === null ? [] : [["answer", answer]])];
  const items = [
    ...said.map(([place, one]) => html("li", "", html("span", "quiet", place), html("b", "", one === null ? "–" : spelt(one)))),
    ...Object.entries(rules).map(([name, active]) => html("li", active ? "active" : "", html("span", "quiet", "rule "), name, html("b", "", active ? "on" : "off"))),
  ];
  return items.length > 0 && html("ul", "verdicts", items);
}

function caption([view, rows, seen]) {
  const { model, kind, health, problem, frames, state, unshown } = view;
  const details = [model, counted(frames, { picture: "frame", readings: "result" }[kind] ?? "window"), seen, state.learning && "learning its baseline"];
  const title = heading(titleOf(view), details, pill(...(HEALTH[health] ?? ["bad", "Failed"])));
  if (health === "silent") return title;
  const more = unshown > 0 && html("p", "quiet", `And ${counted(unshown, "more sender")}. Those with an alarm or a fault come first.`);
  const present = rows && (kind === "picture" || rows.some(([, , count]) => count)) && chips(rows, health === "ok");
  return [title, problem && html("p", "error", problem), ...((kind !== "picture" && lastReading(view)) || []), present, verdicts(state), totals(state.lines ?? {}), more];
}

function render({ view, scene, screen, text, foot, age }) {
  screen.hidden = view.kind !== "picture";
  screen.classList.toggle("stale", view.health !== "ok");
  foot.hidden = !scene;
  if (scene) show(age, `Frame from ${ago(scene.takenAt)}`, String);
  show(text, [view, counts(view, scene), scene && view.health !== "silent" && reading(scene.result)], caption);
}

export function showStreams(views) {
  const wanted = new Map(views.map((view) => [JSON.stringify([view.stream, view.sender, view.areas]), view]));
  for (const [key, card] of cards) {
    if (wanted.has(key)) continue;
    card.gone = true;
    sight.unobserve(card.element);
    cards.delete(key);
  }
  for (const [key, view] of wanted) {
    if (!cards.has(key)) cards.set(key, newCard(view));
    render(Object.assign(cards.get(key), { view }));
  }
  byId("streams-section").hidden = !views.length;
  show(byId("streams"), [...wanted.keys()], (keys) => keys.map((key) => cards.get(key).element));
}

export const showSilentStreams = () => showStreams([...cards.values()].map(({ view }) => ({ ...view, health: "silent" })));
