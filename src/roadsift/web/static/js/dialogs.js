// Things that open over a view.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { button, iconButton, notice } from "./widgets.js";

/** `size` is narrow or wide. Escape, the cross and a click outside close it. */
export function modal(title, size, content, ...tools) {
  const name = h("h2", { id: `title-${document.querySelectorAll("dialog").length}` }, title);
  const head = h(
    "header",
    name,
    tools,
    iconButton("close", "Close", () => dialog.close()),
  );
  const body = h("div.body", { tabindex: -1 }, content);
  const dialog = h(`dialog.${size}`, { "aria-labelledby": name.id }, head, body);
  dialog.addEventListener("pointerdown", (event) => event.target === dialog && dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  (body.querySelector("[autofocus]") ?? body).focus();
  return dialog;
}

/** A form that stays open, with the reason, if `submit` fails. Resolves to whether it was done. */
export function ask({ title, content, verb, submit, kind = "primary", size = "narrow" }) {
  const [trouble, confirm] = [h("div"), h(`button.button.${kind}`, verb)];
  const form = h(
    "form.stack",
    content,
    trouble,
    h(
      "footer.row",
      button("Cancel", () => dialog.close()),
      confirm,
    ),
  );
  const dialog = modal(title, size, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy === "true") return;
    confirm.ariaBusy = "true";
    try {
      await submit(Object.fromEntries(new FormData(form)));
      dialog.close("done");
    } catch (error) {
      fill(trouble, notice("bad", error.message));
    }
    confirm.ariaBusy = null;
  });
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "done")));
}

/** A button with a small sheet under it. `show` says on the button what is chosen. */
export function dropdown(name, content) {
  const [text, sheet] = [
    h("span", name),
    h("div.sheet", { popover: "auto", role: "group", "aria-label": name }, content),
  ];
  const opener = h("button.chip", { type: "button" }, text, icon("open"));
  opener.popoverTargetElement = sheet;
  sheet.prepend(
    h(
      "header",
      h("h2", name),
      iconButton("close", "Done", () => sheet.hidePopover()),
    ),
  );
  sheet.addEventListener("beforetoggle", () => {
    const { left, bottom } = opener.getBoundingClientRect();
    sheet.style.setProperty("--left", `${left}px`);
    sheet.style.setProperty("--top", `${bottom}px`);
  });
  function show(chosen) {
    text.textContent = chosen ? `${name}: ${chosen}` : name;
    opener.classList.toggle("chosen", Boolean(chosen));
  }
  return { node: h("span", opener, sheet), show };
}
