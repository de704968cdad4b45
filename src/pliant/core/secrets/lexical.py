"""Classifies a value by its spelling: a word, a number, a path, a placeholder or random text."""

from __future__ import annotations

import re

MIN_DISTINCTIVE_LENGTH = 6  # A shorter value occurs in unrelated text by chance.
MAX_NUMBER_DIGITS = 12
MAX_WORD_LENGTH = 14

# Words that placeholders are made of, as in `your-api-key-here`.
_PLACEHOLDER_WORDS = """
    a an the my your our some any own new old db api app user username admin root here goes this
    me it to be in is not no set put insert enter replace change changeme changeit todo tbd fixme
    password passwd passphrase pass pwd pw secret key token access auth value string example sample
    placeholder dummy fake redacted hidden masked none null nil empty foo bar baz mypassword mypass
    yourpassword mysecret xxx true false yes on off
    required optional
"""
# Words that identifiers and default passwords are made of, as in `dev_password`.
_TECHNICAL_WORDS = """
    dev development prod production staging test testing local localhost default demo guest super
    top so
    client server service session cookie jwt database data web site public private shared master
    main read write only name id file path store cache queue mail email login account backend
    frontend postgres postgresql mysql mariadb mongo mongodb redis rabbitmq minio elastic docker
    ollama lm studio lmstudio llamacpp needed unused anything use env config hash salt encryption
    signing refresh bearer basic credentials code javascript typescript github gitlab openai node
    sha1 sha256 sha512 base64 oauth2 argon2 argon2id pbkdf2 python3 sqlite3 ed25519 aes256 neo4j
    rsa secp256k1 latin1 utf16 utf32 cp1252 float32 float64 uint32 uint64 psycopg2 urllib3 jinja2
"""
PLACEHOLDER_WORDS = frozenset(_PLACEHOLDER_WORDS.split())
COMMON_WORDS = PLACEHOLDER_WORDS | frozenset(_TECHNICAL_WORDS.split())
_PLACEHOLDER_MARKERS = {"your", "here", "change", "replace", "insert", "example", "not", "todo"}
_STOCK_IDENTIFIERS = "[Tt]est|testing|foo|bar|baz|abc|example|sample|dummy|demo|user|value|data"
_WORD_ENDING = r"(?:tion|ity|itie|ment|ing|ly|ness|able|ive|al|ic|ou|[ae]nce|ized)s?$"
_FILE_OR_HOST_SUFFIX = (
    r"\.(?:pem|key|crt|cer|der|pub|p8|p12|pfx|jks|gpg|asc|json|ya?ml|toml|ini|cfg|conf|xml|txt|log"
    r"|db|sqlite3?|sock|py|js|ts|sh|html|com|org|net|io|dev|local|internal)$"
)


def split_words(text: str) -> list[str]:
    """Returns the lowercase words and numbers of a snake_case, kebab-case or camelCase text."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", text)]


def is_number(value: str) -> bool:
    """Returns whether `value` is a number, version, date, duration, size or IP address."""
    return (
        bool(re.fullmatch(r"[-+v]?\d[\d._:,-]*(?:[smhdwy%]|ms|[kKmMgG]i?[bB]?)?", value))
        and sum(map(str.isdigit, value)) <= MAX_NUMBER_DIGITS
    )


def is_word(value: str) -> bool:
    """Returns whether `value` is spelled like one word of a natural language."""
    lowercase = value.lower()
    if lowercase in COMMON_WORDS or len(set(value)) == 1:
        return True
    if lowercase.find("secret") > 0 or lowercase.find("passw") > 0:  # Such as `supersecret`.
        return False
    return (
        value.isalpha()
        and value in (lowercase, value.upper(), value.capitalize())
        and (len(value) <= MAX_WORD_LENGTH or bool(re.search(_WORD_ENDING, lowercase)))
        and not re.search(r"[b-df-hj-np-tv-xz]{6}|[b-df-hj-np-tv-xz]*[jqxz][jqz]", lowercase)
    )


def is_random(value: str) -> bool:
    """Returns whether a run of letters and digits in `value` does not divide into words."""
    for run in re.findall(r"[A-Za-z0-9]{5,}", value):
        words = split_words(run)
        if run.lower() in COMMON_WORDS or run.isdigit():
            continue
        word_length = sum(
            len(word) for word in words if len(word) > 3 and re.search("[aeiouy]", word)
        )
        if len(words) > 2 and len(run) / len(words) < 3.4 and word_length < 0.7 * len(run):
            return True
        if any(len(word) > 7 and not (word.isdigit() or is_word(word[:14])) for word in words):
            return True
    return False


def is_path(value: str) -> bool:
    """Returns whether `value` is spelled like a file path or a host name."""
    if not re.fullmatch(r"(?:[A-Za-z]:)?[\w./\\~@ -]+", value) or is_random(value):
        return False
    if re.search(_FILE_OR_HOST_SUFFIX, value) and "@" not in value:
        return True
    segments = [segment for segment in re.split(r"[/\\]", value) if segment.strip(".~")]
    if re.match(r"[.~]{0,2}/|[A-Za-z]:", value):
        return len(segments) > 1 or all(map(is_word, split_words(value)))
    return len(segments) > 1 and all(re.match(r"\.?[a-z]{2}", segment) for segment in segments)


def is_phrase_of(value: str, vocabulary: frozenset[str]) -> bool:
    """Returns whether `value` consists of words from `vocabulary` and separators."""
    return bool(re.fullmatch(r"[\w. -]+", value)) and vocabulary.issuperset(split_words(value))


def is_template(value: str) -> bool:
    """Returns whether `value` is, or contains, a variable reference or a format field."""
    return bool(
        re.search(r"\$\{[\w{ ]|\$\([\w ]|\{\{ ?[\w.$]|#\{\w+[.}]|<%|%\(\w+\)s|\\\(\w+\)", value)
        or re.fullmatch(
            r"\$[A-Z_][A-Z\d_]*|\$[a-z_]+(?:[A-Z][a-z]+)*|\$\d|\$env:\w+|%[-+#\d.]*[svqrd]|%\w+%"
            r"|[:@][a-z_]+|__\w+__|@\w+@|<[\w .:-]+>|\[[A-Za-z_ -]+\]|[*xX.•…?#_-]+",
            value,
        )
    )


def _is_common_phrase(value: str) -> bool:
    """Returns whether `value` is an identifier of two common words, or a longer placeholder."""
    words = split_words(value)
    is_placeholder = not _PLACEHOLDER_MARKERS.isdisjoint(words)
    return is_phrase_of(value, COMMON_WORDS) and (len(words) <= 2 or is_placeholder)


def _is_numbered_identifier(value: str) -> bool:
    """Returns whether `value` is a stock identifier and a counting suffix, such as `test123`."""
    match = re.fullmatch(rf"(?:{_STOCK_IDENTIFIERS})_?(\d+)", value)
    return bool(match and (len(match[1]) == 1 or "123456789".startswith(match[1])))


def is_ordinary(value: str) -> bool:
    """Returns whether `value` can occur in source code or prose without being the secret."""
    return (
        len(value) < MIN_DISTINCTIVE_LENGTH
        or is_number(value)
        or is_word(value)
        or _is_common_phrase(value)
        or _is_numbered_identifier(value)
        or is_path(value)
    )
