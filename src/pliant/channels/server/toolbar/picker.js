// The element picker. A transparent overlay keeps its clicks from reaching the page's handlers.
function createPicker(root, onPick, onStop) {
  const tag = h("span.tag");
  const hover = h("div.outline.hover", { hidden: true }, tag);
  const overlay = h("div.overlay", { hidden: true }, hover);
  const outlines = h("div");
  let selected = [];
  let frameRequestId = 0;

  const getElementAt = (event) =>
    document.elementsFromPoint(event.clientX, event.clientY).find((node) => node !== root.host);

  function positionOutline(outline, element) {
    const box = element?.getBoundingClientRect();
    outline.hidden = !box;
    if (!box) return;
    for (const side of ["left", "top", "width", "height"]) outline.style[side] = `${box[side]}px`;
    outline.classList.toggle("at-top", box.top < 28);
  }

  // Runs on every animation frame, since no event reports all layout changes.
  function trackSelection() {
    selected.forEach((picked, index) =>
      positionOutline(outlines.children[index], findElement(picked)),
    );
    frameRequestId = selected.length && requestAnimationFrame(trackSelection);
  }

  overlay.onpointermove = (event) => {
    const element = getElementAt(event);
    positionOutline(hover, element);
    tag.textContent = element ? formatLabel(element) : "";
  };
  overlay.onpointerleave = () => positionOutline(hover, null);
  overlay.onmousedown = (event) => event.preventDefault(); // Shift would select text.
  overlay.onclick = (event) => getElementAt(event) && onPick(getElementAt(event), event.shiftKey);
  overlay.onwheel = (event) => {
    for (
      let node = getElementAt(event);
      node && node !== document.body;
      node = node.parentElement
    ) {
      const isScrollable = /auto|scroll/.test(getComputedStyle(node).overflowY);
      if (isScrollable && node.scrollHeight > node.clientHeight) {
        event.preventDefault();
        return node.scrollBy(event.deltaX, event.deltaY);
      }
    }
  };
  const handleEscape = (event) => {
    if (overlay.hidden || event.key !== "Escape") return;
    event.stopImmediatePropagation();
    onStop();
  };
  window.addEventListener("keydown", handleEscape, true);
  root.append(outlines, overlay);

  return (picking, selection) => {
    overlay.hidden = !picking;
    hover.hidden ||= !picking;
    if (selected.length !== selection.length) {
      outlines.replaceChildren(...selection.map(() => h("div.outline")));
    }
    selected = selection;
    cancelAnimationFrame(frameRequestId);
    trackSelection();
  };
}
