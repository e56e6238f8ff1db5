// Build elements. Strings only ever become text, so no name or query can turn into markup.

const SVG = new Set(["svg", "g", "path", "rect", "line", "polyline", "polygon", "image"]);
const PROPERTIES = new Set(["value", "checked", "muted"]);

/** h("a.button", {href, onclick}, "text", child, [more]). Null, undefined and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  node.classList.add(...classes);
  node.append(...present(children));
  return set(node, attributes);
}

export function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else if (PROPERTIES.has(name)) node[name] = value;
    else node.setAttribute(name, value);
  }
  return node;
}

/** Replace what is in a node. The keyboard's focus goes to the new element with the same data-key. */
export function fill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(...present(children));
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return node;
}

/** Whether a key press is meant for a field, or for the browser. */
export function isTaken(event) {
  const isField = event.target.matches("input:not([type=checkbox]), textarea, select");
  return isField || event.ctrlKey || event.metaKey || event.altKey;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}
