// The node's health in a word, what to do when it serves nothing, and its problems and notices.

import { ago, byId, html, show } from "./dom.js";

const code = (text) => html("code", "", text);
const ADVICE = {
  "Waiting for a release": (group) => [
    "This node has no models yet, and is waiting for its first release. Send it one with ",
    code("inferd fleet deploy"),
    group ? `, to group ${group}.` : ".",
  ],
  "No models": () => [
    "This node's manifest names no model. Run ",
    code("inferd inspect FILE"),
    " on one, paste the entry that it prints under ",
    code("models:"),
    ", and reload the node, as with ",
    code("systemctl reload inferd"),
    ".",
  ],
  "No usable model": () => [
    "This node has no usable model, so it can answer nothing. Mend the problems below, try the manifest with ",
    code("inferd check"),
    ", then reload the node or deploy again.",
  ],
};

export function showHealth(tone, text, advice = null) {
  byId("health").className = `pill ${tone}`;
  show(byId("health"), text, String);
  byId("advice").className = `card banner ${tone}`;
  byId("advice").hidden = !advice;
  show(byId("advice"), advice?.map((part) => part.textContent ?? part), () => advice);
}

export function showSilence(heardAt) {
  const since = heardAt && `The node has been silent since ${new Date(heardAt).toLocaleTimeString()} (${ago(heardAt)}).`;
  showHealth("bad", "Unreachable", [since ? `${since} What is below is from then.` : "The node does not answer."]);
}

function verdict({ info, broker_connected: connected, awaits_release: awaits, names_models: namesModels }) {
  const models = Object.values(info.models);
  if (!models.length) return awaits ? ["warn", "Waiting for a release"] : namesModels ? ["", "Starting"] : ["warn", "No models"];
  if (!models.some(({ usable }) => usable)) return ["bad", "No usable model"];
  if (!connected) return ["warn", "No broker"];
  return info.health === "ok" ? ["good", "Healthy"] : ["warn", "Degraded"];
}

export function showCondition(state) {
  const { info, notices, broker_problem: brokerProblem } = state;
  const [tone, text] = verdict(state);
  showHealth(tone, text, ADVICE[text]?.(info.group));
  const problems = info.problems.filter((problem) => !notices.includes(problem));
  if (brokerProblem && !problems.some((problem) => problem.includes(brokerProblem))) problems.push(brokerProblem);
  for (const [id, items] of Object.entries({ problems, notices })) {
    byId(`${id}-section`).hidden = !items.length;
    show(byId(id), items, (all) => all.map((item) => html("li", "", item)));
  }
}
