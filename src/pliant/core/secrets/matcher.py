"""Holds the known secrets, and locates them and the passwords of connection strings in text."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

import msgspec

from pliant.api.secrets import MASK
from pliant.core.secrets import connection_strings
from pliant.core.secrets.connection_strings import Span
from pliant.core.secrets.lexical import is_random

FRAGMENT_LENGTH = 16  # The start or end of a long value, which identifies a truncated copy.
MIN_TRUNCATED_LENGTH = 4  # Of the start of a value that follows its variable's name.
_LOOKAHEAD_LENGTH = 3
_QUOTE = r"""(?:\\{0,3}["'`]|&quot;)"""
_ANY_SEPARATOR = (
    rf"{_QUOTE}?\]?(?:: ?str)?[ \t]{{0,64}}+(?::=|=>|\?=|=(?!=)|:-?)"
    rf"[ \t]{{0,64}}+{_QUOTE}{{0,3}}"
    rf"|{_QUOTE}?,?\s{{1,64}}+{_QUOTE}?[vV]alue{_QUOTE}? ?[:=] ?{_QUOTE}?"  # Kubernetes, ECS, XML
    rf"|>|(?P<bare>[ \t|│]{{1,64}}+){_QUOTE}?"  # An XML element; Dockerfile `ENV`, or a table
)
_PASSWORD_LABEL = (
    rf"(?:PASSWORD|PASSWD|_PASS|_PWD?)(?:=|: ){_QUOTE}?"
    rf"|(?:[pP]assword|PASSWORD|passwd|pwd){_QUOTE}?(?: ?[=:] ?| => | ){_QUOTE}"
    rf"|password: (?=[^\s,;]+[ \t\r]*(?:\n|$))|--password[= ]{_QUOTE}?|\.password="
    rf"|IDENTIFIED BY {_QUOTE}|requirepass |mysql\w* [^\n]{{0,128}}? -p{_QUOTE}?"
)


class Matcher:
    """Finds and masks the registered secrets in text.

    Worker threads can mask while values are added, so scans iterate over copies.
    """

    def __init__(self) -> None:
        # Distinctive values, which are masked everywhere, by the substring to search for.
        self._values: dict[str, list[str]] = {}
        # Values that are masked only where assigned, by variable name.
        self._secret_variables: dict[str, set[str]] = {}
        self._other_variables: dict[str, set[str]] = {}
        self._separators: dict[str, set[str]] = {}  # Besides "=", as `.env` files spell them.
        self._passwords: set[str] = set()  # Masked after any label that means "password".
        self._uses_syntax_rules = True
        self._encoded: dict[str, str] = {}  # Each search substring and name as it is in JSON.

    def add_value(self, value: str) -> None:
        """Masks `value` everywhere, also escaped and truncated."""
        for form in _list_escaped_forms(value):
            anchors = [form]
            if len(form) > FRAGMENT_LENGTH + 4:
                fragments = form[:FRAGMENT_LENGTH], form[-FRAGMENT_LENGTH:]
                anchors = [*filter(_is_distinctive_fragment, fragments)] or anchors
            for anchor in anchors:
                if form not in (forms := self._values.setdefault(anchor, [])):
                    forms.append(form)
                self._encoded[anchor] = _escape_json(anchor)

    def add_variable(self, name: str, value: str, *, is_secret: bool) -> None:
        """Masks `value` after `name`: in any syntax if `is_secret`, else in that of `.env`."""
        variables = self._secret_variables if is_secret else self._other_variables
        variables[name] = variables.get(name, set()) | _list_escaped_forms(value)
        self._encoded[name] = _escape_json(name)

    def add_separator(self, name: str, separator: str) -> None:
        """Records that a `.env` file puts `separator` between `name` and its value."""
        if separator != "=":
            self._separators.setdefault(name, set()).add(separator)

    def add_password(self, value: str) -> None:
        """Masks `value` as the password of a connection string or of any setting."""
        self._passwords.add(value)
        self._encoded[value] = _escape_json(value)

    def get_secret_variables(self) -> dict[str, set[str]]:
        """Returns the values of each secret variable, by its name."""
        return dict(self._secret_variables)

    def narrow(self, json_text: str) -> Matcher | None:
        """Returns a matcher for just the strings in `json_text`, or None if none can match."""
        present = {key for key, encoded in list(self._encoded.items()) if encoded in json_text}
        if not present and not connection_strings.may_contain_password(json_text):
            return None
        narrowed = Matcher()
        narrowed._values = {key: self._values[key] for key in present & self._values.keys()}
        narrowed._secret_variables = _select_keys(self._secret_variables, present)
        narrowed._other_variables = _select_keys(self._other_variables, present)
        narrowed._separators = self._separators
        narrowed._passwords = self._passwords & present
        return narrowed

    def without_syntax_rules(self) -> Matcher:
        """Returns a matcher for the known values only, not for any connection string."""
        matcher = copy.copy(self)
        matcher._uses_syntax_rules = False
        return matcher

    def mask(self, text: str, start: int = 0, end: int | None = None) -> str:
        """Returns `text[start:end]` masked. The rest of `text` serves as context."""
        end = len(text) if end is None else end
        chunks = []
        for span_start, span_end in self.find_spans(text):
            if span_end > start and span_start < end:
                # One mask for each line keeps the line numbers of the text.
                line_count = text.count("\n", max(start, span_start), min(end, span_end)) + 1
                chunks += [text[start:span_start], "\n".join([MASK] * line_count)]
                start = span_end
        return "".join([*chunks, text[start:end]])

    def find_spans(self, text: str) -> list[Span]:
        """Returns the sorted spans of all secrets in `text`, with overlapping spans merged."""
        spans = [
            *self._find_values(text),
            *self._find_assignments(text),
            *self._find_labelled_passwords(text),
        ]
        if self._uses_syntax_rules:
            spans += connection_strings.find_passwords(text, self._passwords)
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    def find_settled_length(self, text: str) -> int:
        """Returns the length of the prefix of `text` whose masking no further input can change."""
        candidates = [form for forms in self._values.values() for form in forms]
        length = connection_strings.find_unfinished_password(text)
        # The last word can be the start of a value's truncated end.
        last_word = re.split(r"[^\w+/-]", text[-connection_strings.CONTEXT_LENGTH :])[-1]
        if any(last_word in form for form in candidates if len(form) > FRAGMENT_LENGTH):
            length = min(length, len(text) - len(last_word))
        variables = (*self._secret_variables.items(), *self._other_variables.items())
        assigned = [value for name, values in variables if name in text for value in values]
        for value in (*assigned, *self._passwords):
            candidates.append(value)
            # The characters that follow an ordinary value decide whether it is masked.
            index = text.find(value, max(0, len(text) - len(value) - _LOOKAHEAD_LENGTH + 1))
            if index >= 0 and "\n" not in text[index + len(value) :]:
                length = min(length, index)
        for value in candidates:
            index = text.find(value[0], max(0, len(text) - len(value) + 1), length)
            while index >= 0 and not value.startswith(text[index:]):
                index = text.find(value[0], index + 1, length)
            length = length if index < 0 else index
        return next((start for start, end in self.find_spans(text) if start < length < end), length)

    def _find_values(self, text: str) -> Iterator[Span]:
        for anchor, forms in list(self._values.items()):
            for index in _find_all(text, anchor):
                for form in forms:
                    if form.startswith(anchor):
                        yield index, index + _count_common_prefix(text, index, form)
                    else:
                        end = index + len(anchor)
                        preceding = text[max(0, end - len(form)) : end]
                        yield end - _count_common_prefix(preceding[::-1], 0, form[::-1]), end

    def _find_assignments(self, text: str) -> Iterator[Span]:
        for name, values in list(self._secret_variables.items()):
            for index in _find_all(text, name):
                if not _continues_name(text, index) or len(name) > 6:
                    yield from _match_secret_assignment(text, index + len(name), name, values)
        for name, values in list(self._other_variables.items()):
            for index in _find_all(text, name):
                for separator in ("=", *self._separators.get(name, ())):
                    if text.startswith(name + separator, index) and not _continues_name(
                        text, index
                    ):
                        yield from _match_dotenv_value(text, index + len(name + separator), values)

    def _find_labelled_passwords(self, text: str) -> Iterator[Span]:
        passwords = [
            password
            for password in list(self._passwords)
            if password in text and password.lower() != "password"
        ]
        for label in re.finditer(_PASSWORD_LABEL, text) if passwords else ():
            for password in passwords:
                if _is_whole_value(text, label.end(), password):
                    yield label.end(), label.end() + len(password)


def _match_secret_assignment(text: str, index: int, name: str, values: set[str]) -> Iterator[Span]:
    if not (separator := re.compile(_ANY_SEPARATOR).match(text, index)):
        return
    is_quoted = separator[0].endswith(("'", '"', "`"))
    for value in values:
        # A value that starts with a quote character shares it with the separator.
        start = separator.end() - (is_quoted and value[0] in "\"'`")
        end = start + _count_common_prefix(text, start, value)
        following = text[end : end + _LOOKAHEAD_LENGTH]
        if _is_whole_value(text, start, value):
            is_prose = separator["bare"] and following.strip(" |│\"'")[:1] not in "\r\n"
            is_argument = not name.isupper() and following.startswith((",", ")"))
            if is_quoted or not (is_prose or is_argument):
                yield start, end
        elif end - start >= MIN_TRUNCATED_LENGTH and re.match(r"$|[\r\n…]|\.\.\.", following):
            yield start, end


def _match_dotenv_value(text: str, index: int, values: set[str]) -> Iterator[Span]:
    quote_match = re.compile(_QUOTE).match(text, index)
    start = quote_match.end() if quote_match else index
    for value in values:
        if _is_whole_value(text, start, value):
            yield start, start + len(value)


def _is_whole_value(text: str, start: int, value: str) -> bool:
    """Returns whether `value` is at `start` and is not the start of a longer expression."""
    end = start + len(value)
    return text.startswith(value, start) and not re.match(r"[\w(\[]|[./-]\w", text[end : end + 2])


def _continues_name(text: str, index: int) -> bool:
    """Returns whether the character before `index` is part of an identifier."""
    previous = text[max(0, index - 2) : index]
    return previous not in ("\\n", "-D", "-e") and (previous[-1:].isalnum() or previous[-1:] == "_")


def _is_distinctive_fragment(fragment: str) -> bool:
    return fragment.replace("+", "").replace("/", "").isalnum() and is_random(fragment)


def _find_all(text: str, substring: str) -> Iterator[int]:
    index = text.find(substring)
    while index >= 0:
        yield index
        index = text.find(substring, index + len(substring))


def _count_common_prefix(text: str, start: int, value: str) -> int:
    if text.startswith(value, start):
        return len(value)
    candidate = text[start : start + len(value)]
    mismatches = (index for index, character in enumerate(candidate) if character != value[index])
    return next(mismatches, len(candidate))


def _select_keys(variables: dict[str, set[str]], names: set[str]) -> dict[str, set[str]]:
    return {name: variables[name] for name in names & variables.keys()}


def _escape_json(text: str) -> str:
    return msgspec.json.encode(text.encode(errors="replace").decode())[1:-1].decode()


def _list_escaped_forms(value: str) -> set[str]:
    """Returns `value` as it appears in JSON, a URL, XML, a shell's output and Python's `repr`."""
    if value.isascii() and value.replace("-", "").replace("_", "").isalnum():
        return {value}
    import json

    data = value.encode(errors="replace")
    xml_text = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {
        value,
        _escape_json(value),
        json.dumps(value)[1:-1],
        json.dumps(value)[1:-1].replace("/", "\\/"),
        repr(value)[1:-1],
        quote(data, safe=""),
        quote(data, safe="!*'()"),
        quote(data),
        quote_plus(data),
        xml_text,
        xml_text.replace('"', "&quot;"),
        re.sub(r'([\\"$`])', r"\\\1", value),
        re.sub(r"""([^\w@%+=:./-])""", r"\\\1", value),
        value.replace("'", "'\\''"),
        value.replace("'", "'\"'\"'"),
        value.replace("'", "''"),
        value.replace("$", "$$"),
    }
