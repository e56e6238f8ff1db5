import { send, url } from "./api.js";
import { ask } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { chooseWhatToForget } from "./footage/forget.js";
import { zoneInput } from "./footage/view.js";
import { counted, duration, moment, shift, span } from "./format.js";
import { icon } from "./icons.js";
import { link } from "./route.js";
import { reload, store } from "./store.js";
import { button, facts, field, heading, iconButton, notice, select, timeInput, whenChanged } from "./widgets.js";

export function camerasView(root) {
  const about = "Names and clocks can be changed at any time, without indexing again.";
  const draw = whenChanged((cameras) =>
    fill(root, heading("Cameras", about), h("ul.cameras", cameras.map(cameraCard))),
  );
  return () => draw(store.cameras);
}

export function changeCameras(what, body) {
  return send("POST", `cameras/${what}`, body).then(reload);
}

function cameraCard(camera) {
  const { name } = camera;
  const picture = h("img", {
    src: url("cameras/background", { camera: name }),
    alt: "",
    loading: "lazy",
    onerror: () => picture.remove(),
  });
  const guess = `The start of ${counted(camera.guessed_starts, "file")} is a guess.`;
  return h(
    "li.camera",
    h("a.view", { href: link("search", { camera: name }), "aria-label": `Search ${name}` }, icon("cameras"), picture),
    h(
      "div.stack",
      h("h2", name),
      facts([
        ["Vehicles", String(camera.tracks)],
        ["Footage", `${duration(camera.footage_seconds)} in ${counted(camera.files, "file")}`],
        ["When", span(camera.first, camera.last)],
        ["Clock", camera.zone + (camera.correction ? `, shifted ${shift(camera.correction)}` : "")],
      ]),
      camera.guessed_starts > 0 && !camera.correction && notice("warn", guess),
      h(
        "div.row",
        button("Set clock", () => setClock(camera), { glyph: "clock" }),
        button("Rename", () => rename(name)),
        store.cameras.length > 1 && button("Merge", () => merge(name)),
        iconButton("remove", "Forget…", () => chooseWhatToForget(name)),
      ),
    ),
  );
}

function rename(camera) {
  const input = h("input", { name: "name", value: camera, required: true, autofocus: true });
  const content = field("Name", input, "Its later footage follows.");
  ask({
    title: "Rename the camera",
    content,
    verb: "Rename",
    submit: ({ name }) => changeCameras("rename", { camera, name }),
  });
}

function merge(camera) {
  const others = store.cameras.map(({ name }) => name).filter((name) => name !== camera);
  ask({
    title: `Merge ${camera}`,
    content: field(
      "Into",
      select(others, others[0], { name: "into" }),
      "For two names of one camera. They cannot be parted again.",
    ),
    verb: "Merge",
    submit: ({ into }) => changeCameras("merge", { cameras: [camera, into], into }),
  });
}

function setClock({ name, first, zone, correction }) {
  const start = timeInput("start", { oninput: () => (seconds.disabled = Boolean(start.value)) });
  const seconds = h("input", {
    name: "shift",
    type: "number",
    step: "any",
    value: +correction.toFixed(3),
    autofocus: true,
  });
  ask({
    title: `The clock of ${name}`,
    content: [
      field("Seconds to add", seconds, "Negative if its clock runs ahead. It replaces an earlier shift."),
      field("Or the true time of its first frame", start, `Now ${moment(first)}.`),
      zoneInput(zone),
    ],
    verb: "Set clock",
    submit: (given) =>
      changeCameras("clock", {
        camera: name,
        ...(given.start ? { start: given.start } : { shift: Number(given.shift) }),
        timezone: given.timezone && given.timezone !== zone ? given.timezone : null,
      }),
  });
}
