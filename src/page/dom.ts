// Builds and updates the page's elements. Strings always become text, never markup.

/** `false` and `null` stand for a part that is left out. */
export type Child = Node | string | false | null;

export function element(tag: string, attributes: Record<string, string>, ...children: Child[]): HTMLElement {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== false && child !== null));
  return node;
}

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

/**
 * Gives `parent` these children, and touches only what differs, so that a selection, the focus and typed text stay.
 * An element with `data-key` is recognised wherever it stands among its siblings.
 */
export function patch(parent: Element, ...children: Child[]): void {
  patchChildren(parent, element("div", {}, ...children));
}

function patchChildren(parent: Element, model: Element): void {
  const present = keyedChildren(parent);
  const wanted = keyedChildren(model);
  for (const [key, node] of present) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const node = present.get(key) ?? fresh;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (node.isEqualNode(fresh)) continue;
    if (node instanceof Element && fresh instanceof Element) {
      for (const { name } of [...node.attributes]) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
      patchChildren(node, fresh);
    } else node.nodeValue = fresh.nodeValue;
  }
}

function keyedChildren(parent: Element): Map<string, ChildNode> {
  const children = new Map<string, ChildNode>();
  for (const node of parent.childNodes) {
    let key = `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : null}`;
    while (children.has(key)) key += "+";
    children.set(key, node);
  }
  return children;
}
