// Sightings kept together with notes, for a report.

import { get, send, url } from "./api.js";
import { ask } from "./dialogs.js";
import { fill, h } from "./dom.js";
import { counted, label } from "./format.js";
import { icon } from "./icons.js";
import { amend, link } from "./route.js";
import { changed, store } from "./store.js";
import { card } from "./tracks/cards.js";
import {
  attempt,
  button,
  downloadButton,
  empty,
  field,
  heading,
  iconButton,
  panel,
  toast,
  whenChanged,
} from "./widgets.js";

const NOTE = { rows: 3, maxlength: 10_000 };
let lastUsed = "";
// Notes are saved as they are typed, one after another. What reads them waits for that.
let saving = Promise.resolve();

const sightingPath = (id) => `case/sightings/${encodeURIComponent(id)}`;
const nameInput = (attributes) =>
  h("input", { name: "name", required: true, maxlength: 100, autofocus: true, autocomplete: "off", ...attributes });

export async function saveToCase(track) {
  const names = (await get("cases")).map(({ name }) => name);
  const input = nameInput({ value: lastUsed });
  const known = h(
    "div.row",
    names.map((name) => h("button.chip", { type: "button", onclick: () => (input.value = name) }, h("span", name))),
  );
  const isSaved = await ask({
    title: `Save the ${label(track).toLowerCase()} to a case`,
    content: [
      field("Case", input, "A new name starts a new case."),
      known,
      field("Note", h("textarea", { name: "note", ...NOTE })),
    ],
    verb: "Save",
    submit: async ({ name, note }) =>
      (lastUsed = (await send("PUT", sightingPath(track.id), { note: note || null }, { name })).name),
  });
  if (!isSaved) return;
  changed();
  toast(`Saved to ${lastUsed}.`);
}

export function casesView(root) {
  const { node, refresh } = panel(
    () => saving.then(() => get("cases")),
    (cases, wanted) => {
      const open = cases.find(({ name }) => name === wanted) ?? cases[0];
      if (!open)
        return empty(
          "cases",
          "No cases yet",
          "Open a vehicle that you have found, and choose “Save to a case”.",
          h("a.button", { href: link("search") }, "Go to Search"),
        );
      const entry = ({ name, sightings }) =>
        h(
          "a",
          { href: link("cases", { name }), "aria-current": name === open.name },
          h("b", name),
          h("small", counted(sightings.length, "sighting")),
        );
      return h("div.cases", h("nav", { "aria-label": "Cases" }, cases.map(entry)), openCase(open));
    },
  );
  const create = () => askName("New case", "", (name) => send("POST", "cases", { name }));
  const about = "Keep sightings together, with notes. A match is a lead to check.";
  fill(root, heading("Cases", about, button("New case", create, { glyph: "add" })), node);
  const show = whenChanged(refresh);
  // Indexing may end in the middle of a note, and drawing again would take the field away.
  let revision;
  return (params) => {
    if (!root.querySelector("textarea:focus")) revision = store.revision;
    show(params.get("name"), revision);
  };
}

function askName(title, value, save) {
  async function submit({ name }) {
    amend({ name: (await save(name)).name });
  }
  ask({ title, content: field("Name", nameInput({ value })), verb: "Save", submit });
}

function noteField(title, value, save) {
  let saved = value;
  async function keep(text) {
    if (text === saved) return;
    await save(text);
    saved = text;
  }
  const oninput = ({ target }) => (saving = saving.then(() => attempt(() => keep(target.value))));
  const onchange = (event) => oninput(event).then(() => saved === event.target.value && toast("Note saved."));
  return field(title, h("textarea", { value, oninput, onchange, ...NOTE }));
}

function openCase({ name, note, sightings }) {
  const tracks = sightings.map(({ track }) => track).filter(Boolean);
  const inTurn = (...request) => saving.then(() => send(...request, { name }));
  const rename = () => askName("Rename the case", name, (new_name) => inTurn("PATCH", "case", { new_name }));
  const remove = () =>
    ask({
      title: `Delete ${name}?`,
      content: h("p", "Its notes are lost. Its vehicles stay in the library."),
      verb: "Delete",
      kind: "danger",
      submit: () => inTurn("DELETE", "case", undefined).then(changed),
    });
  const sighting = ({ id, note, track }) =>
    h(
      "li.sighting",
      track ? h("ul", card(track, tracks)) : h("p.faint", `The track ${id} is no longer in the library.`),
      noteField("Note", note, (note) => send("PUT", sightingPath(id), { note }, { name })),
      iconButton("close", "Take out of the case", () => inTurn("DELETE", sightingPath(id), undefined).then(changed)),
    );
  const actions = [
    h("a.button", { href: url("case/report", { name }), target: "_blank" }, icon("print"), "Report"),
    downloadButton("Export with clips", () => saving.then(() => ["case/export", { name }]), { kind: "primary" }),
    button("Rename", rename),
    iconButton("remove", "Delete the case", remove),
  ];
  return h(
    "section.section",
    h("header", h("h2", name), h("div.row", actions)),
    noteField("About the case", note, (note) => send("PATCH", "case", { note }, { name })),
    sightings.length
      ? h("ol.stack", sightings.map(sighting))
      : h("p.faint", "No sightings yet. Open a vehicle, and choose “Save to a case”."),
  );
}
