// Describes a page element as text, which the server parses to locate its source file.
const MAX_HTML_CHARS = 3000;
const MAX_FRAMES = 6;

// React 18 keeps each element's source. React 19 keeps a stack whose line numbers are those of
// the compiled module, so only the file is worth sending.
function getReactLocation(fiber) {
  const source = fiber._debugSource;
  if (source) return `${source.fileName}:${source.lineNumber}`;
  const urls = fiber._debugStack?.stack?.match(/[\w-]+:\/\/.+?(?=(\?\S*)?:\d+:\d+)/g) ?? [];
  return urls.find((url) => !/node_modules|jsx-dev-runtime/.test(url));
}

function* listReactFrames(element) {
  const key = Object.keys(element).find((name) => name.startsWith("__reactFiber$"));
  for (let fiber = element[key]; fiber; fiber = fiber._debugOwner) {
    const owner = fiber._debugOwner;
    const type = owner?.type?.render ?? owner?.type;
    yield [type?.displayName ?? type?.name ?? owner?.name, getReactLocation(fiber)];
  }
}

function* listVueFrames(element) {
  for (let instance = element.__vueParentComponent; instance; instance = instance.parent) {
    yield [instance.type.name ?? instance.type.__name, instance.type.__file];
  }
}

function* listSvelteFrames(element) {
  const meta = element.__svelte_meta;
  if (!meta?.loc) return;
  yield [null, `${meta.loc.file}:${meta.loc.line}`];
  for (let block = meta.parent; block; block = block.parent) {
    if (block.type === "component") yield [null, `${block.file}:${block.line}`];
  }
}

function getComponentFrames(element) {
  for (let node = element; node; node = node.parentElement) {
    const frames = [...listReactFrames(node), ...listVueFrames(node), ...listSvelteFrames(node)]
      .filter(([name, source]) => name || source)
      .slice(0, MAX_FRAMES);
    if (frames.length) return frames;
  }
  return [];
}

// The selector must survive reloads and restyling, so it uses positions and no classes.
function buildSelector(element) {
  const segments = [];
  for (let node = element; node?.parentElement; node = node.parentElement) {
    const id = node.getAttribute("id");
    if (id && !/^[:«_]/.test(id)) {
      segments.unshift(`#${CSS.escape(id)}`);
      break;
    }
    const siblings = [...node.parentElement.children].filter((n) => n.localName === node.localName);
    segments.unshift(`${CSS.escape(node.localName)}:nth-of-type(${siblings.indexOf(node) + 1})`);
  }
  return segments.join(">") || ":root";
}

function formatLabel(element) {
  const [name, source] = getComponentFrames(element)[0] ?? [];
  const [id, firstClass] = [element.getAttribute("id"), element.classList[0]];
  const tag = element.localName + (id ? `#${id}` : firstClass ? `.${firstClass}` : "");
  const component = name || source?.split("/").pop();
  return component ? `${tag} · ${component}` : tag;
}

function serializeMarkup(element) {
  // A copy in a separate document loads no images and runs no custom element.
  const copy = document.implementation.createHTMLDocument().importNode(element, true);
  for (const node of copy.querySelectorAll("script, style, svg *")) node.remove();
  for (const node of [copy, ...copy.querySelectorAll("*")]) {
    if (node.matches("input[type=password], input[type=hidden]")) node.removeAttribute("value");
  }
  const html = copy.outerHTML.replace(/\s+/g, " ").replace(/(data:[^"]{40})[^"]+/g, "$1…");
  return html.length > MAX_HTML_CHARS ? `${html.slice(0, MAX_HTML_CHARS)}…` : html;
}

function describeElement(element) {
  const frames = getComponentFrames(element).map(([name, source]) =>
    name && source ? `  in ${name} (at ${source})` : name ? `  in ${name}` : `  at ${source}`,
  );
  const page = `Page: ${location.origin}${location.pathname} ${document.title}`;
  return [serializeMarkup(element), ...frames, page].join("\n");
}

// Converts a picked element to plain data that can be stored across a reload.
const snapshotElement = (element) => ({
  selector: buildSelector(element),
  id: `${location.pathname} ${buildSelector(element)}`.slice(-1000),
  label: formatLabel(element),
  content: describeElement(element),
});

const findElement = (picked) =>
  picked.id.startsWith(`${location.pathname} `) ? document.querySelector(picked.selector) : null;
