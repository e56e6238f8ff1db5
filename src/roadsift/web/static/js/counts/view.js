import { get, send } from "../api.js";
import { fill, h } from "../dom.js";
import { filterBar } from "../filters.js";
import { store } from "../store.js";
import { card, grid } from "../tracks/cards.js";
import { attempt, chooser, downloadButton, empty, heading, notice, panel, section, whenChanged } from "../widgets.js";
import { canvas } from "./canvas.js";
import { undoer } from "./cell.js";
import { settings } from "./settings.js";
import { countTable } from "./table.js";

const INTERVALS = Object.entries({
  "1m": "1 minute",
  "5m": "5 minutes",
  "10m": "10 minutes",
  "15m": "15 minutes",
  "30m": "30 minutes",
  "1h": "1 hour",
  "24h": "1 day",
});

export function countsView(root) {
  const [choices, trouble, filters] = [h("div.row"), h("div.stack"), filterBar(["time"])];
  let asked;
  const counts = panel(
    async () => {
      const { lines } = await get("layout", { camera: asked.camera });
      return Promise.all([
        lines.length ? send("POST", "counts", asked) : null,
        get("corrections", { camera: asked.camera }),
      ]);
    },
    ([found, corrected]) => [
      found?.notes.map((note) => notice("warn", note)),
      results(found?.rows, asked),
      corrections(corrected),
    ],
  );
  const drawing = panel(
    (camera) => Promise.all([get("cameras/scene", { camera }), get("layout", { camera })]),
    ([scene, layout], camera) => editor(camera, scene, layout, counts.refresh),
  );
  fill(
    root,
    heading("Counts", "Draw lines on a camera's picture. They are saved as you go.", choices, filters.node),
    trouble,
    drawing.node,
    counts.node,
  );
  const [draw, count] = [whenChanged(drawing.refresh), whenChanged(counts.refresh)];
  return (params) => {
    const names = store.cameras.filter((one) => one.footage_seconds).map(({ name }) => name);
    drawing.node.hidden = !names.length;
    if (!names.length) return fill(counts.node, empty("cameras", "Counting needs video", "Add some under Footage."));
    const camera = names.includes(params.get("camera")) ? params.get("camera") : names[0];
    asked = {
      camera,
      interval: params.get("interval") ?? "15m",
      after: params.get("after"),
      before: params.get("before"),
    };
    fill(
      choices,
      chooser("camera", "Camera", names, camera),
      chooser("interval", "Interval", INTERVALS, asked.interval),
    );
    const isOther = camera !== (params.get("camera") ?? camera);
    fill(
      trouble,
      isOther && notice("warn", `No camera with video is called ${params.get("camera")}. This is ${camera}.`),
    );
    filters.update(params);
    draw(camera);
    count(asked, store.revision);
  };
}

function editor(camera, scene, layout, onSaved) {
  const [side, picture] = [h("div.settings"), canvas(camera, scene, edit)];
  let [saving, isTyping] = [Promise.resolve(), false];
  for (const kind of ["input", "change", "focusout"]) side.addEventListener(kind, () => (isTyping = kind === "input"));
  function show() {
    picture.show(layout);
    // The next field may be half typed by the time that the last is saved. Leaving it saves, and shows, again.
    if (!isTyping) fill(side, settings(layout, scene, edit, side.querySelector("details")?.open ?? false));
  }
  function edit(change) {
    saving = saving.then(async () => {
      await attempt(async () => {
        // The whole layout is saved, which would undo what another window or a command has done to it.
        const [earlier, saved] = [JSON.stringify(layout), await get("layout", { camera })];
        if (JSON.stringify((layout = saved)) !== earlier) {
          onSaved();
          throw new Error(
            "This camera's lines were changed elsewhere, and are now up to date. Make your change again.",
          );
        }
        const draft = structuredClone(layout);
        change(draft);
        layout = await send("PUT", "layout", draft, { camera });
        onSaved();
      });
      show();
    });
    return saving;
  }
  show();
  return h("section.section.editor", picture.node, side);
}

function results(cells, asked) {
  if (!cells)
    return empty(
      "line",
      "Draw a line to count",
      "Drag across the road in the picture. The counts appear here at once.",
    );
  if (!cells.length) return empty("clock", "There is no video to count in", "Choose another time or another camera.");
  const exporter = (format) => downloadButton(format.toUpperCase(), () => ["counts/export", { format }, asked]);
  return section("Vehicles counted", ["csv", "xlsx"].map(exporter), countTable(cells));
}

function corrections(tracks) {
  return (
    tracks.length > 0 &&
    section("Your corrections", [], grid(tracks.map((track) => card(track, tracks, [undoer(track)]))))
  );
}
