// Changing a page in place, so that focus, selection, scroll and what was typed all stay.

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function warn(words) {
  const banner = document.getElementById("banner");
  banner.hidden = !words;
  if (words && banner.textContent !== words) banner.textContent = words;
}

// Gives `old` the children of `fresh`, keeping each node that has a counterpart there.
export function morph(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) {
    const key = keyOf(node);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  const gone = [...spare.values()].flat();
  // A row that is being read or pressed holds its list still.
  if (gone.some(isHeld)) return;
  gone.forEach((node) => node.remove());
  let place = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) update(kept, node);
    // Moving a node would take its focus, so the others move around it.
    if (kept && (kept === place || isHeld(kept))) place = kept.nextSibling;
    else old.insertBefore(kept ?? node, place);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const { name } of [...old.attributes, ...fresh.attributes]) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morph(old, fresh);
}

// A form is known by its action, so that a focused Pause never turns into a Resume.
function keyOf(node) {
  const named = ["data-key", "id", "action"].map((name) => node.getAttribute?.(name));
  return `${node.nodeName} ${named.find(Boolean) ?? ""}`;
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isHeld = (node) => node.contains(document.activeElement) || isSelected(node);
