// Building and updating the page. A string only ever becomes text, with nothing in it left unseen.

// Controls, formats, direction marks, unassigned code points, and every blank but the plain space.
const UNSEEN = String.raw`[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\uFFFC\u{1D159}]--[ ]]`;
const IN_TEXT = new RegExp(`(${UNSEEN}+)`, "v");
const IN_LOG = new RegExp(String.raw`([${UNSEEN}--[\n\t]]+)`, "v");
const IN_VALUE = new RegExp(String.raw`(\n|[${UNSEEN}--[\n]]+|^ | $)`, "v");
const NAMES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Makes an element. `key` says which element it still is after a refresh; `on…` are handlers. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || name.startsWith("on")) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(isPresent)) {
    element.append(child instanceof Node ? child : split(String(child), IN_TEXT, mark));
  }
  return element;
}

const isPresent = (value) => value !== undefined && value !== null && value !== false;

/** A value of which every character matters. Look-alike letters are underlined. */
export function exact(value) {
  const foreign = (run) => h("span", { class: "foreign" }, run);
  const unseen = (run) => (run === "\n" ? h("span", {}, mark(run), h("br", {})) : mark(run));
  return h("code", { class: "exact" }, split(value, IN_VALUE, unseen, (rest) => split(rest, /([^ -~]+)/, foreign)));
}

/** A command's output, in which line ends and tabs are what they seem. */
export const log = (text) => h("pre", { tabindex: 0 }, split(text, IN_LOG, mark));

function mark(run) {
  const name = (it) => NAMES[it] ?? `U+${it.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return Object.assign(document.createElement("mark"), { textContent: [...run].map(name).join(" ") });
}

function split(text, pattern, matched, between = (rest) => rest) {
  const fragment = new DocumentFragment();
  text.split(pattern).forEach((piece, index) => piece && fragment.append((index % 2 ? matched : between)(piece)));
  return fragment;
}

/** Gives `parent` these children, keeping the nodes it has, and so the focus, selection and scrolling. */
export const update = (parent, ...children) => patch(parent, h("div", {}, children));

function patch(parent, model) {
  const wanted = identified(model);
  const kept = identified(parent);
  // Removing first means that what stays need not move, which would take its focus.
  for (const [identity, node] of kept) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = kept.get(identity) ?? fresh;
    if (node !== fresh) become(node, fresh);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** The children by their key, or else by their place among those of their kind. */
function identified(parent) {
  const counts = {};
  const place = (kind) => (counts[kind] = (counts[kind] ?? 0) + 1);
  const identity = ({ nodeName, key }) => (key ? `${nodeName}:${key}` : `${nodeName} ${place(nodeName)}`);
  return new Map([...parent.childNodes].map((node) => [identity(node), node]));
}

function become(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  Object.assign(node, { onclick: fresh.onclick, onsubmit: fresh.onsubmit });
  patch(node, fresh);
}
