// Remove things from the library, after saying what would go.

import { send } from "../api.js";
import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { reload, store } from "../store.js";
import { field, select, timeInput, toast } from "../widgets.js";

/** Resolves to whether it was done. */
export async function forget(what, preview) {
  preview ??= await send("POST", "forget", { ...what, dry_run: true });
  if (!preview.cameras.length) return void toast("The library has nothing that fits, so nothing was forgotten.");
  const isDone = await ask({
    title: "Forget this for good?",
    content: [
      h("p", `This removes ${preview.in_words}.`),
      h("p.faint", "This cannot be undone. Your footage itself is not touched."),
    ],
    verb: "Forget",
    kind: "danger",
    submit: () => send("POST", "forget", what),
  });
  if (isDone) await reload().then(() => toast("Forgotten."));
  return isDone;
}

export async function chooseWhatToForget(camera = "") {
  const cameras = [["", "Any camera"], ...store.cameras.map(({ name }) => name)];
  let what, preview;
  const isChosen = await ask({
    title: "Forget",
    content: [
      h("p.faint", "Only what fits all that you fill in is removed. You see how much that is first."),
      field("Camera", select(cameras, camera, { name: "camera" })),
      h("div.pair", field("From", timeInput("after")), field("Until", timeInput("before"))),
      field("File or folder", h("input", { name: "file", placeholder: "Its whole path" })),
    ],
    verb: "See what would go",
    async submit(values) {
      what = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
      if (!Object.keys(what).length) throw new Error("Choose a camera, a time or a file.");
      what.camera &&= [what.camera];
      preview = await send("POST", "forget", { ...what, dry_run: true });
    },
  });
  if (isChosen) await forget(what, preview);
}
