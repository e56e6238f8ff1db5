// A layout as lists and fields, which is also how the keyboard draws.

import { h } from "../dom.js";
import { capital } from "../format.js";
import { numbersIn } from "../stage.js";
import { store } from "../store.js";
import { button, check, iconButton, select } from "../widgets.js";
import { lineColour, newLine } from "./canvas.js";

export function settings(layout, scene, edit, isClassesOpen) {
  const input = (name, value, change, attributes = {}) =>
    h("input", {
      value,
      "aria-label": name,
      "data-key": name,
      onchange: ({ target }) => edit((all) => change(all, target.value)),
      ...attributes,
    });
  const group = (title, add, rows, otherwise) => {
    const adder =
      add &&
      button("Add", () => edit(add), {
        glyph: "add",
        kind: "quiet",
        "aria-label": `Add to ${title}`,
        "data-key": title,
      });
    return h("div.group", h("header", h("h3", title), adder), rows.length ? rows : h("small", otherwise));
  };
  const remover = (list, place, name, more = () => {}) =>
    iconButton("close", `Remove ${name}`, () => edit((all) => more(all, all[list].splice(place, 1)[0])));
  const at = (across, down) => [Math.round(across * scene.width), Math.round(down * scene.height)];
  const names = layout.lines.map(({ name }) => name);

  function line({ x1, y1, x2, y2, name }, place) {
    function rename(all, next) {
      all.lines[place].name = next.trim() || name;
      all.movements = all.movements.map((ends) => ends.map((end) => (end === name ? all.lines[place].name : end)));
    }
    function move(all, text) {
      const [x1, y1, x2, y2] = coordinates(
        text,
        (count) => count === 4,
        "A line needs four numbers: x and y of each end.",
      );
      Object.assign(all.lines[place], { x1, y1, x2, y2 });
    }
    return h(
      "div.entry",
      h("i.swatch", { style: lineColour(place) }),
      input(`Name of line ${place + 1}`, name, rename, { maxlength: 60 }),
      input(`Ends of line ${place + 1}`, [x1, y1, x2, y2].join(", "), move, { class: "numbers" }),
      remover(
        "lines",
        place,
        `line ${place + 1}`,
        (all) => (all.movements = all.movements.filter((ends) => !ends.includes(name))),
      ),
    );
  }

  function movement(ends, place) {
    const end = (title, side) => {
      const name = `${title} of movement ${place + 1}`;
      const set = (all, value) =>
        (all.movements[place] = value === ends[1 - side] ? ends.toReversed() : ends.with(side, value));
      return select(names, ends[side], {
        "aria-label": name,
        "data-key": name,
        onchange: ({ target }) => edit((all) => set(all, target.value)),
      });
    };
    return h("div.entry", end("Entry", 0), "→", end("Exit", 1), remover("movements", place, `movement ${place + 1}`));
  }

  function mask(corners, place) {
    function move(all, text) {
      const values = coordinates(
        text,
        (count) => count >= 4 && count % 2 === 0,
        "A mask needs x and y of two or more corners.",
      );
      all.masks[place] = values.flatMap((x, index) => (index % 2 ? [] : [[x, values[index + 1]]]));
    }
    const text = corners.map((corner) => corner.join(", ")).join("; ");
    return h(
      "div.entry",
      input(`Corners of mask ${place + 1}`, text, move),
      remover("masks", place, `mask ${place + 1}`),
    );
  }

  function ownClass(type) {
    const isCounted = layout.classes[type] !== null;
    const assign = ({ classes }, name) => (name === "" ? delete classes[type] : (classes[type] = name));
    const onchange = ({ target }) => edit((all) => assign(all, target.checked ? "" : null));
    const name = input(`Class of ${type}`, layout.classes[type] ?? "", (all, text) => assign(all, text.trim()), {
      placeholder: isCounted ? type : "not counted",
      disabled: !isCounted,
    });
    return h("div.entry", check(capital(type), { checked: isCounted, "data-key": type, onchange }), name);
  }

  const pairs = names.flatMap((entry) => names.filter((exit) => exit !== entry).map((exit) => [entry, exit]));
  const unused = pairs.find(([entry, exit]) => !layout.movements.some((ends) => ends[0] === entry && ends[1] === exit));
  const down = 0.3 + 0.1 * ((names.length + 3) % 7);
  return [
    group(
      "Lines",
      (all) => all.lines.push(newLine(all, at(0.1, down), at(0.9, down))),
      layout.lines.map(line),
      "Draw one on the picture.",
    ),
    group(
      "Movements",
      unused && ((all) => all.movements.push(unused)),
      layout.movements.map(movement),
      "From one line to another, as for a turn. It needs two lines.",
    ),
    group(
      "Masks",
      (all) => all.masks.push([at(0, 0), at(0.25, 0.25)]),
      layout.masks.map(mask),
      "Leave out a pavement or a car park.",
    ),
    h(
      "details.group",
      { open: isClassesOpen },
      h("summary", "Your own classes"),
      h("small", "Types with the same name are counted together."),
      store.library.types.map(ownClass),
    ),
  ];
}

function coordinates(text, isEnough, advice) {
  const values = numbersIn(text);
  if (!isEnough(values.length) || values.some(Number.isNaN)) throw new Error(advice);
  return values;
}
