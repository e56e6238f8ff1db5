import { get, send } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { poll, store } from "../store.js";
import {
  attempt,
  button,
  check,
  facts,
  field,
  heading,
  notice,
  panel,
  section,
  timeInput,
  whenChanged,
} from "../widgets.js";
import { chooseFolder, locateFootage } from "./folders.js";
import { chooseWhatToForget } from "./forget.js";
import { indexingStatus } from "./progress.js";

const MOST_PATHS = 50;

export function zoneInput(value = "") {
  const zones = h(
    "datalist",
    { id: "zones" },
    Intl.supportedValuesOf("timeZone").map((zone) => h("option", { value: zone })),
  );
  return [
    field("Time zone", h("input", { name: "timezone", list: "zones", value, placeholder: "That of this computer" })),
    zones,
  ];
}

export function footageView(root, signal) {
  const held = h("div.stack");
  const moved = panel(async () => (store.library.files ? get("missing") : []), missing);
  const about = "Footage is read where it lies. It is never altered, and nothing leaves the machine.";
  fill(
    root,
    h(
      "div.column",
      heading("Footage", about),
      section("Add a folder", [], addForm()),
      indexingStatus(signal),
      moved.node,
      held,
    ),
  );
  const update = whenChanged(() => {
    moved.refresh();
    fill(held, store.library.files > 0 && holdings(store.library));
  });
  return () => update(store.revision);
}

function addForm() {
  const path = h("input", {
    name: "path",
    required: true,
    placeholder: "Browse, or paste its path",
    spellcheck: "false",
  });
  const choice = { title: "Choose a folder", verb: "Choose this folder", submit: (chosen) => (path.value = chosen) };
  const options = h(
    "div.pair",
    field("Camera", h("input", { name: "camera", placeholder: "From the file or its folder" })),
    zoneInput(),
    field("Start", timeInput("start"), "If the files do not say when they were recorded"),
    field(
      "Frames a second",
      h("input", { name: "fps", type: "number", min: 0, step: "any" }),
      "Only for streams without times",
    ),
    check("Each picture is one vehicle, already cut out", { name: "crops", value: "true" }),
    check("Bring back what was forgotten", { name: "restore", value: "true" }),
  );
  const form = h(
    "form.stack",
    h(
      "div.row.ends.whole",
      field("Folder", path),
      button("Browse…", () => chooseFolder({ ...choice, from: path.value })),
    ),
    h("details", h("summary", "Camera, clock and other options"), options),
    h(
      "div.row",
      h("button.button.primary", "Start indexing"),
      h("small", "Folders inside it are read too, and known files are skipped."),
    ),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const given = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    attempt(() => send("POST", "indexing", given).then(poll));
  });
  return form;
}

function paths(all) {
  const rest = all.length - MOST_PATHS;
  return h(
    "ul.paths",
    all.slice(0, MOST_PATHS).map((path) => h("li", path)),
    rest > 0 && h("li", `and ${number(rest)} more`),
  );
}

function missing(files) {
  const text = `${counted(files.length, "file")} cannot be found. Search still works, but clips do not play.`;
  const locate = button("Point at the new place", locateFootage, { kind: "primary" });
  return files.length > 0 && section("Footage that has moved", [], notice("warn", text, locate), paths(files));
}

function holdings(library) {
  const figure = (value, name) => h("div", h("b", value), h("span.faint", name));
  const figures = h(
    "div.figures",
    figure(number(library.tracks), "Vehicle passes"),
    figure(duration(library.footage_seconds), "Footage"),
    figure(number(library.files), "Files"),
    figure(number(library.cameras), "Cameras"),
  );
  const rest = facts([
    ["Kept in", h("span.path", library.path)],
    ["On disk", `${number(Math.ceil(library.bytes / 1e6))} MB`],
    ["Damaged", library.damaged.length && paths(library.damaged)],
    ["Unfinished", library.unfinished.length && paths(library.unfinished)],
  ]);
  return section(
    "The library",
    button("Forget…", () => chooseWhatToForget(), { glyph: "remove" }),
    figures,
    rest,
  );
}
