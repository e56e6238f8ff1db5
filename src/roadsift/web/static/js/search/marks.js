// Right and wrong marks. They live in the address, so that a link keeps them.

import { get } from "../api.js";
import { FILTERS } from "../filters.js";
import { amend, go, here, link, pick } from "../route.js";

export function isQuery(params) {
  return ["q", "photo", "like"].some((name) => params.has(name));
}

export function hasMark(kind, id) {
  return here().params.getAll(kind).includes(id);
}

/** Give a hit the mark "right" or "wrong", or take it back. */
export function toggleMark(kind, id, more = {}) {
  const others = (name) =>
    here()
      .params.getAll(name)
      .filter((one) => one !== id);
  const marks = { right: others("right"), wrong: others("wrong") };
  if (!hasMark(kind, id)) marks[kind].push(id);
  amend({ ...marks, ...more });
}

/** A search is refused if it has a mark on a track that was struck out or forgotten since. */
export async function dropDeadMarks() {
  const isDead = async (id) => (await get("tracks", { tracks: id })).every((track) => track.struck);
  const marked = Object.values(pick(here().params, ["right", "wrong"])).flat();
  const dead = await Promise.all(marked.map(async (id) => (await isDead(id)) && id));
  const alive = (kind) =>
    here()
      .params.getAll(kind)
      .filter((id) => !dead.includes(id));
  if (dead.some(Boolean)) amend({ right: alive("right"), wrong: alive("wrong") }, { replace: true });
}

/** It looks on every camera, since the point is to find the vehicle elsewhere. Only the time is kept. */
export function searchLike(id) {
  const { view, params } = here();
  const { after, before } = view === "search" ? pick(params, FILTERS) : {};
  go(link("search", { like: id, after, before }));
  scrollTo(0, 0);
}
