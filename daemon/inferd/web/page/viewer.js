// A picture, a clip or a sound, in front of the page.

import { byId, styled } from "./dom.js";
import { annotated } from "./picture.js";

const [dialog, frame] = ["viewer", "viewer-picture"].map(byId);

export function present(title, element) {
  byId("viewer-title").textContent = title;
  frame.replaceChildren(element);
  dialog.showModal();
}

// `scene` is what `annotated` takes. In a narrow window it is as large as leaves all that was found in sight.
export async function enlarge(title, scene) {
  const boxes = (scene.result.detections ?? []).map(({ box }) => box);
  const [left, right] = boxes.length ? [Math.min(...boxes.map((box) => box[0])), Math.max(...boxes.map((box) => box[2]))] : [0, 1];
  const picture = styled(await annotated(scene), { "--zoom": `${100 / Math.min(1, right - left + 0.1)}%` });
  present(title, picture);
  frame.scrollLeft = ((left + right) / 2) * picture.clientWidth - frame.clientWidth / 2;
}

dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  URL.revokeObjectURL(frame.firstChild?.currentSrc ?? "");
  frame.replaceChildren();
});
