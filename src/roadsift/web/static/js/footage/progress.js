// How far the work in the background is.

import { send } from "../api.js";
import { fill, h, set } from "../dom.js";
import { counted, duration, percent } from "../format.js";
import { here, link, onRoute } from "../route.js";
import { isIndexing, poll, store, watch } from "../store.js";
import { button, notice, whenChanged } from "../widgets.js";

/** A line above the view while anything runs. */
export function busyStrip(root) {
  const bar = progressBar();
  const failure = whenChanged((error) =>
    fill(root, error ? notice("bad", `The models could not be loaded: ${error}`) : bar.node),
  );
  function update() {
    const { warming, indexing } = store.jobs ?? {};
    const isWarming = warming?.state === "running";
    failure(store.library.tracks ? null : warming?.error);
    bar.node.hidden = !isWarming && !(isIndexing() && here().view !== "footage");
    if (!bar.node.hidden) bar.show(isWarming ? warming : indexing, isWarming ? "Loading the models" : "Indexing");
  }
  watch("jobs", update);
  onRoute(update);
  update();
}

/** The last run of indexing: its progress, and then what came of it. */
export function indexingStatus(signal) {
  const [node, bar] = [h("div.stack"), progressBar()];
  const draw = whenChanged((job) => {
    const stop = button("Stop", () => send("DELETE", "indexing").then(poll), { disabled: job.stopping });
    const running = h(
      "div.box.stack",
      h("div.row.whole", h("b.path", job.subject), stop),
      bar.node,
      h("small", "You can search meanwhile."),
    );
    fill(
      node,
      job.state === "running" ? running : outcome(job),
      job.notes.map((note) => notice("warn", note)),
    );
  });
  function update() {
    if (!store.jobs?.indexing) return;
    const { tasks, ...job } = store.jobs.indexing;
    bar.show({ tasks }, job.stopping ? "Stopping" : "Reading the files");
    draw(job);
  }
  watch("jobs", update, signal);
  update();
  return node;
}

function progressBar() {
  const [title, bar, status] = [h("b"), h("progress", { "aria-label": "Progress" }), h("span.faint")];
  function show({ tasks }, otherwise) {
    const task = tasks.at(-1);
    title.textContent = task?.title ?? otherwise;
    set(bar, { value: task?.share || null });
    const speed = task?.unit === "seconds" ? `, ${task.rate.toFixed(1)}× playback` : "";
    status.textContent = task?.share
      ? `${percent(task.share)}${speed}, ${duration(Math.ceil(task.seconds_left))} left`
      : "";
  }
  return { node: h("div.progress", title, bar, status), show };
}

function outcome({ state, error, result }) {
  if (state === "failed") return notice("bad", error);
  if (state === "stopped")
    return notice("warn", "Stopped. What was finished is kept: add the folder again to carry on.");
  const known = result.skipped ? ` The library had ${counted(result.skipped, "file")} already.` : "";
  const found = `Found ${counted(result.tracks, "vehicle")} in ${counted(result.indexed, "file")}.${known}`;
  const failures = h(
    "ul.paths",
    result.failures.map(({ message }) => h("li", message)),
  );
  return [
    result.tracks
      ? notice("good", found, h("a.button", { href: link("search") }, "Search them"))
      : result.indexed + result.skipped > 0 && notice(result.indexed ? "warn" : "good", found),
    result.failures.length > 0 && [
      notice("bad", `${counted(result.failures.length, "file")} could not be read in full:`),
      failures,
    ],
  ];
}
