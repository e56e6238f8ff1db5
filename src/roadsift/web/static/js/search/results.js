// The hits, with how the query was read.

import { h } from "../dom.js";
import { FILTERS, NO_FILTERS } from "../filters.js";
import { capital, counted } from "../format.js";
import { amend, link } from "../route.js";
import { store } from "../store.js";
import { card, grid, thumbnail } from "../tracks/cards.js";
import { button, empty, iconButton, notice } from "../widgets.js";
import { hasMark, isQuery, searchLike, toggleMark } from "./marks.js";

export const PAGE = 48;

const EXAMPLES = ["a white van", "a red bus", "a black car that turns left", "a motorbike behind a truck"];
const KEYS = { r: (id) => toggleMark("right", id), w: (id) => toggleMark("wrong", id), s: searchLike };

export function results(hits, params, limit) {
  const isAsked = isQuery(params);
  if (!hits.length) return [wrongOnes(params), nothing(params)];
  const strong = hits.filter((hit) => !hit.weak).length;
  const isCut = hits.length >= limit;
  const weak = hits.length - strong;
  const tally = isAsked
    ? `${isCut && !weak ? "At least " : ""}${counted(strong, "good hit")}${weak ? `, ${weak} weak` : ""}`
    : `${isCut ? "The first " : ""}${counted(hits.length, "vehicle")}, by time`;
  const most = store.library.limits.tracks;
  const more = () => amend({ limit: Math.min(2 * limit, most) }, { replace: true });
  return [
    h(
      "div.summary",
      isAsked ? readings(hits[0].read_as) : examples(),
      wrongOnes(params),
      h("p.faint", { role: "status" }, tally),
    ),
    !strong && notice("warn", "Nothing fits well: these are only the nearest. Try fewer details or fewer filters."),
    grid(
      hits.map((hit) => card(hit, hits, isAsked ? tools(hit) : [similar(hit)])),
      isAsked ? KEYS : { s: KEYS.s },
    ),
    isCut &&
      h("div.row.middle", limit < most ? button("Show more", more) : "To see others, narrow the time or the cameras."),
  ];
}

function tools({ id }) {
  const right = { "aria-pressed": hasMark("right", id), "data-key": `right ${id}` };
  return [
    iconButton("right", "Mark right", () => KEYS.r(id), right),
    iconButton("close", "Mark wrong", () => KEYS.w(id)),
    similar({ id }),
  ];
}

function similar({ id }) {
  return iconButton("similar", "More like this", () => searchLike(id));
}

/** Each reading is as in "look: white, van; motion: turns left". */
function readings(lines) {
  if (!lines.length) return h("p.faint", "The most alike come first.");
  const part = (text) => {
    const [name, ...rest] = text.split(": ");
    return h("span.tag", h("b", capital(name)), rest.join(": "));
  };
  return h(
    "div.readings",
    lines.map((line) => h("p.row", h("span.faint", "Read as"), line.split("; ").map(part))),
  );
}

function examples() {
  return h(
    "p.row.examples",
    h("span.faint", "Try"),
    EXAMPLES.map((q) => h("a.tag", { href: link("search", { q }) }, q)),
  );
}

function wrongOnes(params) {
  const [right, wrong] = [params.getAll("right"), params.getAll("wrong")];
  const takeBack = (id) =>
    button(thumbnail({ id }), () => KEYS.w(id), { kind: "quiet.pictured", title: "Take this mark back" });
  return (
    right.length + wrong.length > 0 &&
    h(
      "div.row.marked",
      h("span.faint", `${right.length} right and ${wrong.length} wrong`),
      wrong.map(takeBack),
      button("Clear marks", () => amend({ right: null, wrong: null }), { kind: "quiet" }),
    )
  );
}

function nothing(params) {
  const isFiltered = FILTERS.some((name) => params.has(name));
  return isFiltered
    ? empty(
        "search",
        "No vehicle passes these filters",
        "Widen the time, or take a filter away.",
        button("Show all vehicles", () => amend(NO_FILTERS)),
      )
    : empty(
        "search",
        "There is nothing else to show",
        "Add more footage to search.",
        h("a.button", { href: link("footage") }, "Add a folder"),
      );
}
