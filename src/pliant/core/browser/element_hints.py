"""Extracts search hints from the description of a page element.

A description has the element's HTML, and stack frames such as `in Card (at src/Card.jsx:12)`.
"""

from __future__ import annotations

import re
from html import unescape
from urllib.parse import unquote

from msgspec import Struct

MAX_CHARS = 20_000  # A longer description is truncated. Its start is the most specific part.
MARKUP_EXTENSIONS = (
    *("jsx", "tsx", "vue", "svelte", "astro", "html", "htm", "mdx", "erb", "ejs", "hbs", "pug"),
    *("njk", "jinja", "jinja2", "j2", "twig", "liquid", "php", "cshtml", "heex", "templ"),
)
SCRIPT_EXTENSIONS = ("js", "ts", "mjs", "cjs")
STYLE_EXTENSIONS = ("css", "scss", "sass", "less", "styl")

_ANY_EXTENSION = "|".join(MARKUP_EXTENSIONS + SCRIPT_EXTENSIONS + STYLE_EXTENSIONS)
_FILE = re.compile(rf"(.+\.(?:{_ANY_EXTENSION}))(?:\?[^:]*)?(?::(\d{{1,7}}))?(?::\d+)?")
_FRAME = re.compile(
    r"^[ \t]*(?:in|at) (?:([\w$.]+) (?:\((?:at )?|at |in )(.{1,500}?)\)?|(.{1,500}))$", re.M
)
_PAGE = re.compile(r"^Page: (\S+)(?: (.+))?$", re.M)
# Prefixes that dev servers and bundlers add to a path: an origin, /@fs, a layer name, dots.
_PREFIX = re.compile(r"^(?:[\w-]+://[^/]*)?(?:/@fs)?(?:/\([\w-]+\))?(?:\.{0,2}/)*")
_TAG = re.compile(r"<[a-zA-Z][^<>]*>")
_ATTRIBUTE = re.compile(r"""\s([\w-]{1,40})=(?:"([^"]*)"|'([^']*)')""")
_TEXT = re.compile(r">([^<>]+)<")
_CSS_MODULE = re.compile(r"_([a-zA-Z][\w-]*)_\w{5}_\d+|[A-Za-z]+_([a-zA-Z]\w*)__[\w-]{5}")
_ATTRIBUTE_WEIGHTS = {
    "id": 12,
    "data-testid": 12,
    "aria-label": 8,
    "placeholder": 8,
    "alt": 8,
    "title": 6,
}
_SELECTOR_KINDS = ("class", "id")
# Source code can wrap lines, and can write punctuation as HTML entities.
_WORD_SEPARATOR = r"(?:&#?\w{1,8};|\W)"


class SearchTerm(Struct, frozen=True):
    """A text to search for in source files, and the score that a unique match earns."""

    kind: str
    text: str
    weight: float


class ElementHints(Struct):
    """Everything in an element's description that can identify its source file."""

    files: list[tuple[str, int]] = []  # Path and line number, innermost frame first.
    components: list[str] = []
    search_terms: list[SearchTerm] = []
    page_path: str = ""  # The file that a static server would serve for the page's URL.


def parse_element_hints(content: str) -> ElementHints:
    """Returns the file paths, component names and search terms in the description `content`."""
    content = content[:MAX_CHARS].replace("\r\n", "\n")
    hints = ElementHints()
    for component, location, bare_location in _FRAME.findall(content):
        if re.fullmatch(r"[A-Z][\w$]*", name := component or bare_location):
            hints.components.append(name)
        if (match := _FILE.fullmatch(location or bare_location)) and "node_modules/" not in match[
            1
        ]:
            hints.files.append((_normalize_path(match[1]), int(match[2] or 0)))
    terms = [SearchTerm("component", name, 6) for name in hints.components[:2]]
    if page := _PAGE.search(content):
        path = _normalize_path(re.split(r"[?#]", page[1])[0])
        hints.page_path = path + "index.html" if path.endswith("/") or not path else path
        terms += [SearchTerm("page title", page[2].strip(), 3)] if page[2] else []
    markup = _PAGE.sub("", _FRAME.sub("", content))
    texts = [" ".join(unescape(text).split()) for text in _TEXT.findall(f">{markup}<")]
    terms += [SearchTerm("text", text[:60], 12) for text in texts if len(text) > 1][:4]
    for depth, tag in enumerate(_TAG.findall(content)[:4]):
        terms += _extract_tag_terms(tag, 1 / (1 + depth))
    unique_terms = {(term.kind, term.text): term for term in reversed(terms[:24])}
    hints.search_terms = list(unique_terms.values())[::-1]
    return hints


def _normalize_path(location: str) -> str:
    """Converts a frame's URL or bundler path to a path with no prefix or leading slash."""
    return _PREFIX.sub("", unquote(location).replace("\\", "/"))


def _extract_tag_terms(tag: str, weight_factor: float) -> list[SearchTerm]:
    """Returns the search terms in the attributes of `tag`, weighted by `weight_factor`."""
    terms = []
    for name, double_quoted, single_quoted in _ATTRIBUTE.findall(tag):
        name, value = name.lower(), unescape(double_quoted or single_quoted).strip()[:200]
        if name in _ATTRIBUTE_WEIGHTS and value:
            terms.append(SearchTerm(name, value, _ATTRIBUTE_WEIGHTS[name] * weight_factor))
        elif name in ("class", "classname"):
            names = [
                _get_source_class_name(word)
                for word in value.split()
                if not word.startswith("svelte-")
            ]
            if len(names) > 1:  # Utility classes are common one by one, and rare together.
                terms.append(SearchTerm("classes", " ".join(names), 10 * weight_factor))
            terms += [SearchTerm("class", word, 6 * weight_factor) for word in names[:4]]
    return terms


def _get_source_class_name(name: str) -> str:
    """Returns the class `name` without the prefix and hash that CSS Modules generate."""
    match = _CSS_MODULE.fullmatch(name)
    return match[1] or match[2] if match else name


def build_exact_pattern(term: SearchTerm) -> tuple[str, re.Pattern[str]]:
    """Returns a substring that every match of `term` contains, and the full pattern.

    The substring is a fast filter to apply before the pattern.
    """
    words = _split_term(term)
    if term.kind == "component":
        pattern = rf"\b(?:function|class|const|let|var)\s+{re.escape(term.text)}\b"
    elif term.kind in _SELECTOR_KINDS:
        pattern = rf"""(?:["'`.#]|["'`][\w :/-]{{0,200}} ){re.escape(term.text)}(?![\w-])"""
    else:
        pattern = f"{_WORD_SEPARATOR}{{1,80}}".join(map(re.escape, words))
    return max(words, key=len), re.compile(pattern)


def build_line_pattern(term: SearchTerm) -> str:
    """Returns a ripgrep and git pattern for the first line of each exact match of `term`."""
    first, *rest = map(_escape_punctuation, _split_term(term)[:4])
    if term.kind in _SELECTOR_KINDS:
        return rf"""["'`.# ]{first}(?:[^a-zA-Z0-9_-]|$)"""
    tail = ""
    for word in reversed(rest):
        tail = rf"(?:&#?[a-zA-Z0-9]+;|[^a-zA-Z0-9])*(?:$|{word}{tail})"
    return first + tail


def _split_term(term: SearchTerm) -> list[str]:
    is_literal = term.kind in ("component", *_SELECTOR_KINDS)
    return ([] if is_literal else re.findall(r"\w+", term.text)) or term.text.split() or [term.text]


def _escape_punctuation(word: str) -> str:
    """Escapes `word` with hex codes. Older ripgrep versions reject some `re.escape` output."""
    return "".join(
        rf"\x{ord(character):02x}" if character.isascii() and not character.isalnum() else character
        for character in word
    )
