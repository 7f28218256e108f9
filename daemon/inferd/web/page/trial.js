// "Try a picture": a chosen, dropped or pasted file goes through a model, and the answer is drawn on it.

import { ask } from "./api.js";
import { areShares, byId, html, joined, percent, rounded, scored, show, styled } from "./dom.js";
import { annotated, findings, loadImage, nameOf, palette, sequel, shareOf, valueOf } from "./picture.js";
import { enlarge } from "./viewer.js";

const MOST_LISTED = 10;
const [section, chooser, frame, answer, reply] = ["trial", "model", "trial-picture", "answer", "reply"].map(byId);
let file = null;
let chosen = null; // outlasts a restart, in which the node has no models for a moment
let scene = null;
let turn = 0;
let unanswered = false; // the last try failed for want of the node, or of its token

export function offerModels(names) {
  section.hidden = !names.length;
  show(chooser, names, () => names.map((name) => new Option(name, name, false, name === chosen)));
}

export function forgetFailure() {
  if (unanswered) answer.replaceChildren();
  reply.hidden ||= unanswered;
  unanswered = false;
}

async function run(given) {
  if (!given || section.hidden) return;
  [file, chosen] = [given, chooser.value];
  const mine = ++turn;
  answer.replaceChildren(html("p", "quiet", "Running…"));
  const result = await infer(chosen, given);
  const drawn = result.status === "ok" ? await sceneOf(given, result) : null;
  const picture = drawn && (await annotated(drawn));
  if (mine !== turn) return;
  if (scene) URL.revokeObjectURL(scene.image.src);
  [scene, unanswered] = [drawn, !result.model];
  section.classList.add("tried");
  frame.hidden = byId("trial-enlarge").hidden = !picture;
  frame.replaceChildren(picture ?? "");
  answer.replaceChildren(...(result.status === "ok" ? summary(result) : [html("p", "error", result.error), html("p", "quiet", result.model)]));
  reply.hidden = !result.status;
  reply.lastElementChild.textContent = JSON.stringify(result, null, 2);
  section.scrollIntoView({ block: "nearest" });
  answer.scrollIntoView({ block: "nearest" });
}

async function infer(model, body) {
  if (!(await body.stream().getReader().read().catch(() => null))) return { error: `${body.name} is a folder, or cannot be read. Choose one picture.`, model };
  try {
    const response = await ask(`infer/${encodeURIComponent(model)}`, { method: "POST", body, timeoutMs: 120000 });
    return await response.json();
  } catch {
    return { error: "The node did not answer. Check the connection and the file's size, and try again." };
  }
}

async function sceneOf(given, result) {
  const url = URL.createObjectURL(given);
  const image = result.image && (await loadImage(url).catch(() => null)); // the node may read what this browser cannot
  if (!image) URL.revokeObjectURL(url);
  return image ? { image: Object.assign(image, { alt: given.name }), result } : null;
}

function summary(result) {
  const [found, toneOf] = [findings(result), palette(result)];
  const listed = result.segments ? found : found?.slice(0, MOST_LISTED); // each tint needs its name
  const more = found?.length > listed?.length && `${found.length - listed.length} more in the reply`;
  const footer = joined([result.model, `${rounded(result.timing_ms.total)} ms on ${result.accelerator}`, more]);
  const body = listed?.length ? html("ul", "", listed.map((one) => line(one, toneOf(one), found.map(shareOf)))) : html("p", "", sentence(result));
  return [body, html("p", "quiet", footer)];
}

function line(found, tone, all) {
  const share = scored(shareOf(found), all);
  const bar = styled(html("span", "bar"), { "--share": percent(Math.max(0, shareOf(found)) / (areShares(all) ? 1 : Math.max(1e-9, ...all))) });
  return styled(html("li", "", html("span", "kind", nameOf(found) + sequel(found)), bar, html("span", "quiet", share)), { "--tone": tone });
}

function sentence(result) {
  if (valueOf(result)) return valueOf(result);
  if ("text" in result) return "No text that fits.";
  if (result.embedding) return `An embedding of ${result.embedding.length} values.`;
  if (result.anomalous === null) return `A score of ${result.score}. The model has no threshold to judge it by.`;
  if ("anomalous" in result) return `${result.anomalous ? "Anomalous" : "Normal"}, with a score of ${result.score}.`;
  return result.outputs ? "The output tensors are in the reply." : "Nothing found.";
}

chooser.addEventListener("change", () => {
  chosen = chooser.value;
  run(file);
});
for (const opener of [frame, byId("trial-enlarge")]) opener.addEventListener("click", () => enlarge(scene.result.model, scene));
byId("file").addEventListener("change", ({ target }) => {
  run(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
document.addEventListener("paste", (event) => run(event.clipboardData.files[0]));
// The whole page takes a drop, since one that missed would make the browser leave for the file.
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    section.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") run(event.dataTransfer.files[0]);
  });
}
