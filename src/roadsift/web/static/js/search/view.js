import { get, url } from "../api.js";
import { fill, h } from "../dom.js";
import { FILTERS, filterBar } from "../filters.js";
import { icon } from "../icons.js";
import { amend, here, link, pick } from "../route.js";
import { rectangle } from "../stage.js";
import { changed, store } from "../store.js";
import { showAmong, thumbnail } from "../tracks/cards.js";
import { showTrack } from "../tracks/detail.js";
import { button, iconButton, notice, panel, whenChanged } from "../widgets.js";
import { dropDeadMarks, isQuery } from "./marks.js";
import { photoPath, pickVehicle, searchByPhoto } from "./photo.js";
import { PAGE, results } from "./results.js";
import { timeline } from "./timeline.js";

const ASKED = ["q", "photo", "box", "like", "right", "wrong", ...FILTERS];
const AFRESH = { right: null, wrong: null, limit: null };

export function searchView(root, signal) {
  const [bar, filters, strips] = [searchBar(), filterBar(), timeline()];
  const hits = panel(
    (query) =>
      get("search", query).catch(async (error) => {
        await dropDeadMarks();
        throw error;
      }),
    (found, { limit }) => {
      if (signal.aborted) return null;
      // A track that a link or the timeline opens gets its reasons too.
      showAmong(found);
      showTrack(here().params.get("track"));
      strips.mark(isQuery(here().params) ? found : []);
      return results(found, here().params, limit);
    },
    (error, retry) => {
      strips.mark([]);
      const afresh = h("a.button", { href: link("search") }, "Start afresh");
      return notice("bad", error.message, button("Try again", retry), afresh);
    },
  );
  fill(root, h("h1.unseen", "Search"), bar.node, filters.node, strips.node, hits.node);
  const [search, chart] = [whenChanged(hits.refresh), whenChanged(strips.refresh)];
  return (params) => {
    bar.update(params);
    filters.update(params);
    search({ ...pick(params, ASKED), limit: Number(params.get("limit")) || PAGE }, store.revision);
    chart(pick(params, FILTERS), store.revision);
  };
}

function searchBar() {
  const words = h("input", {
    type: "search",
    "aria-label": "Describe the vehicle",
    autocomplete: "off",
    maxlength: 1000,
  });
  const file = h("input", { type: "file", accept: "image/*,.heic,.heif", hidden: true });
  const example = h("div.example");
  const photo = button(h("span.roomy", "Photo"), () => file.click(), {
    glyph: "photo",
    kind: "quiet",
    "aria-label": "Search by photo",
  });
  const submit = h("button.button.primary", { "aria-label": "Search" }, icon("search"), h("span.roomy", "Search"));
  const node = h("form.searchbar", { role: "search" }, example, words, photo, file, submit);
  file.addEventListener("change", () => {
    searchByPhoto(file.files[0]);
    file.value = "";
  });
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    const q = words.value.trim();
    // Asking again finds what was indexed meanwhile.
    if (q === (here().params.get("q") ?? "")) changed();
    else amend({ q, ...AFRESH });
  });
  words.addEventListener("keydown", ({ key }) => key === "ArrowDown" && document.querySelector(".card a")?.focus());
  const show = whenChanged(({ q, photo: [photo], box, like: [like] }) => {
    words.value = q.join(". ");
    words.placeholder =
      photo || like ? "Add words" : `Describe a vehicle${innerWidth > 720 ? ", or drop a photo" : ""}`;
    const remove = iconButton("close", "Remove the example", () =>
      amend({ photo: null, box: null, like: null, ...AFRESH }),
    );
    const open = photo ? () => pickVehicle(photo) : () => amend({ track: like });
    const title = photo ? "Choose the vehicle in the photo" : "Open the example";
    const picture = photo ? cutOut(photo, box.map(Number)) : like && thumbnail({ id: like });
    fill(
      example,
      picture && [button(picture, open, { kind: "quiet.pictured", title }), h("span.roomy", "Like this"), remove],
    );
  });
  return { node, update: (params) => show(pick(params, ["q", "photo", "box", "like"])) };
}

function cutOut(photo, box) {
  const src = url(photoPath(photo, "/picture"));
  const onerror = ({ target }) => target.closest("button").remove();
  if (box.length !== 4) return h("img", { src, alt: "", onerror });
  const viewBox = Object.values(rectangle(box)).join(" ");
  return h("svg", { viewBox, preserveAspectRatio: "xMidYMid slice" }, h("image", { href: src, onerror }));
}
