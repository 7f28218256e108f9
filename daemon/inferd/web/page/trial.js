// "Try a picture": a chosen, dropped or pasted file goes through a model, and the answer is drawn on it.

import { ask } from "./api.js";
import { byId, html, joined, percent, rounded, show, styled } from "./dom.js";
import { annotated, findings, loadImage, nameOf, toneOf } from "./picture.js";

const MOST_LISTED = 10;
const [section, chooser, frame, answer, reply] = ["trial", "model", "trial-picture", "answer", "reply"].map(byId);
let file = null;
let turn = 0;

export function offerModels(names) {
  const chosen = chooser.value;
  section.hidden = !names.length;
  show(chooser, names, () => names.map((name) => new Option(name, name, false, name === chosen)));
}

async function run(given) {
  if (!given || section.hidden) return;
  file = given;
  const mine = ++turn;
  answer.replaceChildren(html("p", "quiet", "Running…"));
  const result = await infer(given);
  const picture = result.status === "ok" ? await drawn(given, result) : null;
  if (mine !== turn) return;
  section.classList.add("tried");
  frame.hidden = !picture;
  frame.replaceChildren(picture ?? "");
  answer.replaceChildren(...(result.status === "ok" ? summary(result) : [html("p", "error", result.error)]));
  reply.hidden = !result.status;
  reply.lastElementChild.textContent = JSON.stringify(result, null, 2);
}

async function infer(body) {
  try {
    const response = await ask(`infer/${encodeURIComponent(chooser.value)}`, { method: "POST", body, timeoutMs: 120000 });
    return await response.json();
  } catch {
    return { error: "The node did not answer. Check the connection and the file's size, and try again." };
  }
}

async function drawn(given, result) {
  const url = URL.createObjectURL(given);
  try {
    return await annotated(Object.assign(await loadImage(url), { alt: given.name }), result);
  } catch {
    return null; // the node read what this browser cannot
  } finally {
    URL.revokeObjectURL(url);
  }
}

function summary(result) {
  const found = findings(result);
  const more = found?.length > MOST_LISTED && `${found.length - MOST_LISTED} more in the reply`;
  const footer = joined([`${rounded(result.timing_ms.total)} ms on ${result.accelerator}`, more]);
  const body = found?.length ? html("ul", "", found.slice(0, MOST_LISTED).map(line)) : html("p", "", sentence(result));
  return [body, html("p", "quiet", footer)];
}

function line(found) {
  const share = percent(found.score ?? found.fraction);
  const bar = styled(html("span", "bar"), { "--share": share, "--tone": toneOf(found) });
  return html("li", "", html("span", "", nameOf(found)), bar, html("span", "quiet", share));
}

function sentence(result) {
  if (result.embedding) return `An embedding of ${result.embedding.length} values.`;
  if ("anomalous" in result) return `${result.anomalous ? "Anomalous" : "Normal"}, with a score of ${result.score}.`;
  return result.outputs ? "The output tensors are in the reply." : "Nothing found.";
}

chooser.addEventListener("change", () => run(file));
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
