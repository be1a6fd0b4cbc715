// Making the document look like a new drawing, without disturbing what its reader is doing.

import { previewed } from "./drafts.js";

/** @typedef {(shown: Element, drawn: Element) => boolean} Hold Whether to leave an element as it is. */

/**
 * Children are paired by id, and those without one by their order.
 * @param {Element} shown
 * @param {Element | DocumentFragment} drawn
 * @param {Hold} hold
 */
export function morph(shown, drawn, hold) {
  const spare = [...shown.childNodes];
  const pairs = [...drawn.childNodes].map((child) => {
    const index = spare.findIndex((old) => key(old) === key(child));
    return { child, old: index < 0 ? undefined : spare.splice(index, 1)[0] };
  });
  // These go first, because an element that has to move loses the focus.
  for (const old of spare) old.remove();

  let place = shown.firstChild;
  for (const { child, old } of pairs) {
    if (old) update(old, child, hold);
    const node = old ?? child;
    if (node === place) place = node.nextSibling;
    else shown.insertBefore(node, place);
  }
}

/** @param {Node} node */
function key(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}.${node.classList[0]}` : "text";
}

/**
 * @param {Node} shown
 * @param {Node} drawn
 * @param {Hold} hold
 */
function update(shown, drawn, hold) {
  if (!(shown instanceof Element && drawn instanceof Element)) {
    if (shown.nodeValue !== drawn.nodeValue) shown.nodeValue = drawn.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-keep") || hold(shown, drawn)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...drawn.getAttributeNames()])) {
    const value = drawn.getAttribute(name);
    // These two are the reader's and the page's, and not the server's.
    if (name === "open" || name === "aria-busy" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const chosen = drawn instanceof HTMLSelectElement ? drawn.value : "";
  morph(shown, drawn, hold);
  // The server knows the choices that shape the page, so its value is the newer one. All else is kept.
  const isField = shown instanceof HTMLSelectElement || shown instanceof HTMLInputElement;
  if (!isField || !previewed(shown.form).includes(shown.name)) return;
  if (shown instanceof HTMLSelectElement && shown.value !== chosen) shown.value = chosen;
  if (shown instanceof HTMLInputElement) shown.checked = shown.defaultChecked;
}
