"""Locates the passwords in connection strings by syntax alone.

Each scanner starts from a literal anchor and examines a bounded window around it, so a scan is
linear in the length of the text. Patterns are compiled on first use, to keep start-up fast.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import TypeAlias

from pliant.api.secrets import MASK
from pliant.core.secrets.lexical import PLACEHOLDER_WORDS, is_phrase_of, is_random, is_template

Span: TypeAlias = tuple[int, int]

CONTEXT_LENGTH = 256  # Characters of context that are examined on each side of an anchor.
_PASSWORD_KEYS = ("password", "passwd", "pwd", "pass", "passphrase", "accountkey", "accesskey")
_TOKEN_KEYS = ("key", "secret", "token", "sig", "signature", "auth")
_ANCHORS = (*(f"{key}=" for key in _PASSWORD_KEYS + _TOKEN_KEYS), "password =", "pwd =")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
_CONNECTION_KEY = (
    r"(?:server|data source|host|hostname|hostaddr|addr|address|port|uid|user|user id|userid"
    r"|username|database|databasename|dbname|initial catalog|driver|dsn|dbq|provider|sslmode"
    r"|encrypt|accountname|endpoint|accountendpoint)"
)
_URL_USERINFO = (
    r"""://([^\s:/"'`<>\[\]]{0,128}):"""
    r"""((?:(?!://)[^\s@"`]){0,2048}+(?:@[^\s@/?,"'`]{0,128}+(?=@)"""
    # After an unescaped `@`, text with a slash is still password if no host name begins it.
    r"""|@(?!localhost/)[\w!$%^&*+~-]{0,64}+/[^\s@?=,"'`]{0,64}+(?<!/)(?=@[\w-]++[.:/]))*+)@"""
)
# An expression such as `self.password` or `config.db_pw`, in the position of a value.
_ATTRIBUTE_ACCESS = (
    r"(?:(?:self|this|cls)(?:\.[A-Za-z_]\w*+)++"
    r"|(?:[A-Za-z_]++\.)++[A-Za-z_]*(?i:pass(?:word|wd)?|pwd?))"
    r"""(?![^\s"'`,;)])"""
)


def may_contain_password(text: str) -> bool:
    """Returns False only if no scanner can match in `text` or, if it is JSON, in its strings."""
    if "@" in text or "%3D" in text:
        return True
    return "=" in text and any(map(text.lower().__contains__, _ANCHORS))


def find_passwords(text: str, known_passwords: Container[str] = ()) -> Iterator[Span]:
    """Yields the span of each password. A placeholder counts only if in `known_passwords`."""
    if "@" in text:
        yield from _find_in_urls(text, known_passwords)
        yield from _find_in_schemeless_addresses(text, known_passwords)
    if "=" in text:
        yield from _find_in_parameters(text, known_passwords)
    if "%3D" in text:  # A connection string that is itself a query parameter.
        for match in re.finditer(r"""(?i)(?:pwd|password)%3D((?:(?!%3B)[^\s&"'`])++)""", text):
            if _is_password(match[1], known_passwords):
                yield match.span(1)


def find_unfinished_password(text: str) -> int:
    """Returns the index from which more input could make `text` a password, or `len(text)`."""
    line_start = max(text.rfind("\n") + 1, len(text) - 8 * CONTEXT_LENGTH)
    line = text[line_start:]
    if not line:
        return len(text)
    token = "" if line[-1].isspace() else line.rsplit(None, 1)[-1]
    separator = re.search(r"[:/=]", token)
    indexes = [len(line) - len(token) + separator.end() if separator else len(line)]
    indexes += [value_start for value_start, _ in _find_keys(line)]
    return line_start + min(indexes)


def _is_password(value: str, known_passwords: Container[str], user: str = "") -> bool:
    """Returns False for code, a placeholder, or a default password that repeats the user name."""
    if value in known_passwords:
        return not (value == "password" and user in ("user", "username"))
    return not (
        value in ("", user)
        or value.startswith((MASK[:7], "'", '"', "`", "\\", "(?", "([", "(.", "[^"))
        or is_template(value)
        or bool(re.fullmatch(r"[A-Za-z_.]{3,}[(\[](?:[\w.]*[)\]]?|b?['\"].*)", value))  # A call.
        or is_phrase_of(value, PLACEHOLDER_WORDS)
        or bool(re.fullmatch(r"\{[\w.!:\[\]'()]*\}?|\{[\w.]+[(\[].*|[A-Z]+(?:_[A-Z]+)+", value))
    )


def _find_in_urls(text: str, known_passwords: Container[str]) -> Iterator[Span]:
    if "://" not in text:
        return
    for match in re.finditer(_URL_USERINFO, text):
        user, password = match.groups()
        # In `http://localhost:3000/@vite/client`, the colon starts a port.
        is_port = re.match(r"(?:\d{1,5}|port|\$?\{\w*\}|\$\w+|%\w)(?:[/?']|[,)\\]\D)", password)
        if not is_port and _is_password(password, known_passwords, user):
            yield match.span(2)
    for match in re.finditer(r"://([\w.~%+=-]{16,512}+)(?::[\w-]{0,16})?@", text):
        if is_random(match[1]):  # An access token in the position of the user name.
            yield match.span(1)


def _find_in_schemeless_addresses(text: str, known_passwords: Container[str]) -> Iterator[Span]:
    """Handles `user:password@tcp(host)` of Go and `user/password@host` of Oracle."""
    address_pattern = r"@(?:(tcp6?\(|unix\(|\([\w.]+:\d|/\w|[\w.-]{1,128}+:\d{2,5}\b)|//\w|[\w(])"
    for address in re.finditer(address_pattern, text):
        end = address.start()
        before = text[max(0, end - CONTEXT_LENGTH) : end].rpartition("\n")[2]
        is_oracle = "oracle:" in before or "sqlplus " in before or "expdp " in before
        if not (address[1] or is_oracle or address[0].startswith("@//")) or not before.strip():
            continue
        token = "" if before[-1].isspace() else before.rsplit(None, 1)[-1]
        if "://" in token:
            continue
        pattern = r"""(?:^|["'`=(])([\w.%{}$-]++):([^"`]+)$"""
        if is_oracle or not address[1] or ":" not in token:
            pattern = r"""(?:^|["'`=(:])([\w$#]++)/"?([^"`/]+)"?$"""
        match = re.search(pattern, token)
        if match and _is_password(match[2], known_passwords, match[1]):
            yield end - len(token) + match.start(2), end - len(token) + match.end(2)


def _find_keys(text: str) -> Iterator[tuple[int, str]]:
    """Yields the index that follows each anchor's equals sign, and its key."""
    # U+0130 is the one character whose lowercase form has another length.
    lowercase = text.replace("\u0130", "I").lower()
    for anchor in _ANCHORS:
        index = lowercase.find(anchor)
        while index >= 0:
            index += len(anchor)
            yield index, anchor.rstrip(" =")
            index = lowercase.find(anchor, index)


def _find_in_parameters(text: str, known_passwords: Container[str]) -> Iterator[Span]:
    resume_index = 0
    for start, key in sorted(_find_keys(text)):
        if start < resume_index or text.startswith("=", start):
            continue
        before = text[max(0, start - CONTEXT_LENGTH) : start - 1].rpartition("\n")[2]
        max_length = (
            CONTEXT_LENGTH if key in _PASSWORD_KEYS else 8 * CONTEXT_LENGTH
        )  # A token can be long.
        after = text[start : start + max_length].partition("\n")[0]
        is_working_directory = before.endswith("PWD") and re.match(r"/[^;]*$", after)
        if is_working_directory or before.lower().endswith(("bypass", "compass")):
            continue
        match = _match_parameter_value(before, after, key in _PASSWORD_KEYS)
        if not match or not match.lastindex:
            continue
        value = match[match.lastindex]
        if len(value) > CONTEXT_LENGTH:  # Each anchor inside it would scan it again.
            resume_index = start + match.end(match.lastindex)
        is_secret = len(value) > 1 if key in _PASSWORD_KEYS else _is_token(before, value[:64])
        if is_secret and _is_password(value, known_passwords):
            resume_index = start + match.end(match.lastindex)
            yield start + match.start(match.lastindex), resume_index


def _is_token(name: str, value: str) -> bool:
    """Returns whether `value` is random, or is long and follows an unambiguous `name`."""
    is_unambiguous = name.lower().endswith(("token", "secret", "api_key", "apikey", "api-key"))
    has_digit = any(map(str.isdigit, value))
    return is_random(value) or (is_unambiguous and has_digit and len(value) >= 12)


def _match_parameter_value(before: str, after: str, is_password_key: bool) -> re.Match[str] | None:
    """Matches the value at the start of `after` if `before=after` is in a connection string.

    The last group that matched holds the value.
    """
    is_spaced = before.endswith(" ")
    prefix = before.rstrip(" ").rstrip(_NAME_CHARACTERS)  # What precedes the parameter's name.
    if prefix.endswith(("?", "&", "&amp;")) and not is_spaced:
        return re.match(r"""((?:(?!\)\])[^\s&"`])*[^\s&"'`,;)\\])""", after)
    if _is_in_semicolon_list(prefix, after):
        if re.match(_ATTRIBUTE_ACCESS, after):
            return None
        # With spaces around the equals sign, the line can be a sequence of statements.
        if is_spaced and not re.match(r" ?(?![a-z_][\w.]*[;(\[]|['\"])", after):
            return None
        return _match_semicolon_list_value(after, "driver=" in (prefix + after).lower())
    if is_spaced or not is_password_key:
        return None
    if prefix.endswith(",") and re.search(r"[\w\]]:\d{2,5},", prefix):  # StackExchange.Redis
        return re.match(r"""([^\s,"`]*[^\s,"'`])""", after)
    if _is_in_space_list(prefix, after):
        if re.match(_ATTRIBUTE_ACCESS, after):
            return None
        return re.match(r"""\\'(.+?)\\'|'((?:\\.|[^'\\])++)'|([^\s"`]*[^\s"'`,)\\])""", after)
    # With no other parameter beside it, only a value that cannot be an expression counts.
    match = re.match(r"""([^\s"'`;,()\[\]{}]{6,128}+)(?![^\s"'`;,)\]}])""", after)
    if match and not re.fullmatch(r"[*&$@-]?[a-z_][a-z\d_.]*|[\w.]+\.[A-Za-z_]+", match[1]):
        return match if is_random(match[1]) or re.search(r"\w[!#@]|[a-z]\d\d", match[1]) else None
    return None


def _is_in_semicolon_list(prefix: str, after: str) -> bool:
    """Recognizes the parameter lists of ADO.NET, ODBC, JDBC and Azure."""
    if prefix.rstrip(" ").endswith((";", ";Jet OLEDB:Database")) or prefix.endswith(":"):
        pattern = rf"(?i)(?<![\w$]){_CONNECTION_KEY} ?=[^;]*+;|jdbc:"
        if re.search(r"\b[A-Z][a-z]\w*+=[^;]++;$", prefix) or re.search(pattern, prefix):
            return True
    return bool(re.match(rf"(?i)[^;]{{1,128}}+; ?{_CONNECTION_KEY}=", after))


def _match_semicolon_list_value(after: str, is_odbc: bool) -> re.Match[str] | None:
    if braced := re.match(r"\{((?:[^}]{1,128}+|\}\}){1,8}+)\}", after):
        # Braces quote a value in ODBC, and mark a field in a format string.
        is_field = re.fullmatch(r"[A-Za-z_.]+\d?(?:[(\[].*)?|\d|\{.*", braced[1])
        is_literal = is_odbc and is_random(braced[1])
        return braced if is_literal or not is_field else None
    if re.match(r""" ?\\?["']{1,2}(?: ?[+&,.;)]|\s|$)""", after):  # A string literal ends here.
        return None
    return re.match(
        r""" ?(?:\\"(.+?)\\"|"((?:[^"]|"")++)"|'((?:[^']|'')++)'|&quot;(.+?)&quot;"""
        r"""|([^\s;"]++(?: [\w!.-]++)++)(?=;)|([^\s;"]++)(?=;)"""
        r"""|([^\s;"]+?)(?:['`][.,)\]]*|[,\\]*)(?=[\s"]|$))""",
        after,
    )


def _is_in_space_list(prefix: str, after: str) -> bool:
    """Recognizes the parameter list of libpq. Keyword arguments differ by their commas."""
    if prefix.endswith(" "):
        for parameter in reversed(prefix.split()[-6:]):
            if "=" not in parameter or parameter.endswith(","):
                break
            if re.search(rf"(?<![\w.-]){_CONNECTION_KEY}=", parameter):
                return True
    return bool(re.match(rf"(?:'[^']*+'|\S{{1,128}}+(?<!,)) +{_CONNECTION_KEY}=", after))
