// DOM helpers. All content goes through `h`, which creates text nodes and never parses HTML.
// `spec` is a tag name followed by class names, as in "div.diff".
function h(spec, properties = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Renders the code and bold spans of a Markdown reply. Other syntax stays as text.
const renderMarkdown = (text) =>
  text.split(/(```[^]*?```|`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("```")) return h("code", {}, part.slice(3, -3).replace(/^\w*\n|\n$/g, ""));
    if (part.startsWith("`")) return h("code", {}, part.slice(1, -1));
    return h("strong", {}, renderMarkdown(part.slice(2, -2)));
  });

const ICONS = {
  pick: "M12 3v4M12 17v4M3 12h4M17 12h4M12 6a6 6 0 1 0 0 12a6 6 0 0 0 0-12",
  history: "M4 12a8 8 0 1 0 2.6-5.9L4 8.5M4 4v4.5h4.5M12 8v4.5l3 1.5",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6l6 6",
  done: "M5 12.5l4.5 4.5L19 7.5",
  failed: "M12 7v6M12 17v.01",
};

function createIcon(name) {
  const createSvgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [createSvgElement("svg"), createSvgElement("path")];
  svg.setAttribute("viewBox", "0 0 24 24");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

const createButton = (label, onclick, kind = "plain") => h(`button.${kind}`, { onclick }, label);

const createIconButton = (name, label, onclick) =>
  h("button.icon", { onclick, title: label, ariaLabel: label }, createIcon(name));

function mountShadowRoot() {
  const host = document.createElement("pliant-toolbar");
  const root = host.attachShadow({ mode: "open" });
  const sheet = new CSSStyleSheet(); // Unlike a style tag, it passes a Content Security Policy.
  sheet.replaceSync(STYLES);
  root.adoptedStyleSheets = [sheet];
  const inputEvents = "keydown keyup keypress input change paste click dblclick mousedown mouseup";
  for (const name of `${inputEvents} pointerdown pointerup focusin focusout`.split(" ")) {
    root.addEventListener(name, (event) => event.stopPropagation());
  }
  document.documentElement.append(host); // Outside the body, whose children the page may count.
  return root;
}
