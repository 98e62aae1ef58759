// Changes the page in place, so that a reader keeps the scrolling, the focus, the selection and the open runs.

// update makes main's content the same as fresh's.
export function update(main, fresh) {
  const scrolling = [...main.querySelectorAll(".log")].map(holdLog).concat(holdPage(main));
  const restoreReader = holdFocusAndSelection();
  const byID = new Map([...main.querySelectorAll("[id]")].map((element) => [element.id, element]));
  const texts = [];
  patchChildren(main, fresh, byID, texts);
  restoreReader();
  // The browser carries a selection through these edits, so they come after it is back.
  texts.forEach(([node, text]) => patchText(node, text));
  scrolling.forEach((restore) => restore());
}

function patchChildren(parent, fresh, byID, texts) {
  const wanted = [...fresh.childNodes];
  const nodes = match([...parent.childNodes], wanted, byID);
  arrange(parent, nodes);
  nodes.forEach((node, i) => {
    if (node instanceof Element) {
      patchAttributes(node, wanted[i]);
      patchChildren(node, wanted[i], byID, texts);
    } else if (node.data !== wanted[i].data) {
      texts.push([node, wanted[i].data]);
    }
  });
}

const kind = (node) => [node.nodeName, node.id, node.dataset?.key ?? node.classList?.[0]].join(" ");

// match returns a node for each wanted one: that with its id wherever it is, a sibling of its kind, or a new one.
// Siblings that read the same go first, so that a new line does not shift the text of those after it.
function match(siblings, wanted, byID) {
  const nodes = wanted.map((node) => byID.get(node.id));
  for (const key of [(node) => kind(node) + "\n" + node.textContent, kind]) {
    const taken = new Set(nodes), free = new Map();
    for (const node of siblings.filter((sibling) => !taken.has(sibling)).reverse()) {
      const same = free.get(key(node)) ?? [];
      same.push(node);
      free.set(key(node), same);
    }
    wanted.forEach((node, i) => (nodes[i] ??= free.get(key(node))?.pop()));
  }
  return nodes.map((node, i) => node ?? document.importNode(wanted[i], false));
}

// arrange makes the nodes the parent's children. It moves text rather than an element, which has more to lose.
function arrange(parent, nodes) {
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  let cursor = parent.firstChild;
  for (const node of nodes) {
    while (node instanceof Element && node.parentNode === parent && cursor instanceof Text) {
      cursor = cursor.nextSibling;
    }
    if (node === cursor) {
      cursor = cursor.nextSibling;
    } else {
      parent.insertBefore(node, cursor);
    }
  }
}

// Whether a run is open is the reader's choice.
function patchAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === element.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value);
    }
  }
}

// patchText replaces only the part that differs.
function patchText(node, text) {
  const old = node.data, shorter = Math.min(old.length, text.length);
  let start = 0, end = 0;
  while (start < shorter && old[start] === text[start]) {
    start++;
  }
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) {
    end++;
  }
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

// Each hold function notes something of the reader's, and returns the function that puts it back.

// An element loses both when it moves, as a cluster's row does when its state changes.
function holdFocusAndSelection() {
  const focused = document.activeElement, selection = getSelection();
  const ends = () => [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  const held = selection.isCollapsed ? null : ends();
  return () => {
    if (focused?.isConnected && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
    if (held && held[0].isConnected && held[2].isConnected && ends().some((end, i) => end !== held[i])) {
      const within = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
      selection.setBaseAndExtent(...within(held[0], held[1]), ...within(held[2], held[3]));
    }
  };
}

// A log is laid out from its end, where its scrollTop is 0. Left there, it follows new lines by itself.
function holdLog(log) {
  const scrolled = log.closest("details:not([open])") ? 0 : log.scrollTop;
  if (scrolled > -2) {
    return () => scrolled && (log.scrollTop = 0);
  }
  const shift = holdVisible(log.firstElementChild.children, () => log.getBoundingClientRect());
  return () => (log.scrollTop += shift() ?? -log.scrollHeight);
}

// At its top, the page stays there, so that a new banner is seen.
function holdPage(main) {
  if (scrollY === 0) {
    return () => {};
  }
  const landmarks = main.querySelectorAll(":is(h2, p, dd, tr, summary, .log, .diff):not(details:not([open]) > div *)");
  const shift = holdVisible(landmarks, () => ({ top: 0, bottom: innerHeight }));
  return () => {
    const by = shift();
    if (by) {
      scrollBy(0, by);
    }
  };
}

// holdVisible tells later how far most of the elements in a frame have moved, or undefined if all are gone.
function holdVisible(elements, frame) {
  const { top, bottom } = frame();
  const visible = [...elements]
    .map((element) => [element, element.getBoundingClientRect()])
    .filter(([, box]) => box.height > 0 && box.bottom > top && box.top < bottom);
  return () => {
    const shifts = visible
      .filter(([element]) => element.isConnected)
      .map(([element, box]) => element.getBoundingClientRect().top - frame().top - (box.top - top));
    return shifts.sort((a, b) => a - b)[shifts.length >> 1];
  };
}
