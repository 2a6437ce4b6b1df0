// Builds and updates the page, from nodes and text only: traces hold what any client chose to send.

const SHAPES = new Set(["svg", "path"]);
const properties = new WeakMap(); // what an element was given that no attribute holds

// `style` is a property, since the content security policy refuses it as an attribute.
const isProperty = (name) => name.startsWith("on") || name === "value" || name === "style";
const isAbsent = (value) => value == null || value === false;

function nodesOf(children) {
  const present = children.flat(Infinity).filter((child) => !isAbsent(child) && child !== "");
  return present.map((child) => (child instanceof Node ? child : new Text(child)));
}

/** An element, such as `h("a.button", { href }, "Text")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const own = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (isProperty(name)) own[name] = value;
    else node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.classList.add(...classes);
  node.append(...nodesOf(children));
  properties.set(node, own);
  return Object.assign(node, own);
}

// Nodes match by `data-id`, or else by their tag and first class.
const identity = (node) => node.dataset?.id ?? `${node.nodeName}.${node.classList?.[0]}`;

function updateNode(node, wanted) {
  if (node instanceof Text) {
    if (!wanted.data.startsWith(node.data)) node.data = wanted.data;
    else if (wanted.length > node.length) node.appendData(wanted.data.slice(node.length));
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "style") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name !== "style" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const [before, after] = [properties.get(node), properties.get(wanted)];
  updateChildren(node, [...wanted.childNodes]);
  for (const name of Object.keys({ ...before, ...after })) {
    if (after[name] !== before[name] && after[name] !== node[name])
      node[name] = after[name] ?? null;
  }
  properties.set(node, after);
}

function updateChildren(parent, wanted) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((child) => {
    const node = unused.get(identity(child))?.shift();
    if (node) updateNode(node, child);
    return node ?? child;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that moves loses its focus and selection, so the others move around it.
    if (node === next || (node.parentNode === parent && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Changes only what differs, so that focus, selection and typed text stay. */
export function update(parent, ...children) {
  updateChildren(parent, nodesOf(children));
}

/** Whether the focus or selected text is inside a node. */
export function isInUse(node) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && selection.containsNode(node, true);
  return hasSelection || node.contains(document.activeElement);
}

export const byId = (id) => document.getElementById(id);

/** A form's `onsubmit`, which hands `work` the form's fields. */
export const submitting = (work) => (event) => {
  event.preventDefault();
  work(Object.fromEntries(new FormData(event.currentTarget)));
};
