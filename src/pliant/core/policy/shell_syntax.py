"""Parses a command line with tree-sitter, and detects where bash could parse it differently."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_ATOMIC_TYPES = ("string", "raw_string", "ansi_c_string", "comment", "heredoc_body", "expansion")
# A line continuation counts as a separator only if it does not join two words.
_TOKEN_SEPARATOR = re.compile(rb"(?:[ \t]\\\n|(?<!\n)\\\n[ \t]|[ \t\n])*+")
_ESCAPE_SEQUENCE = re.compile(rb"\\.", re.DOTALL)
_CODE_EXECUTION = re.compile(rb"`|\$\((?!\()|\$\{[ \t\n|]|@P\}")
_WORD_DELIMITER = re.compile(rb"[ \t\n;&|<>()'\"]")
# Arithmetic and `-v` evaluate an array subscript, even a quoted one.
_QUOTED_SUBSCRIPT = re.compile(rb"\w\[[^\]\n]{0,200}(?:`|\$\\?\()")


@cache
def _get_parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse_command_line(line: str) -> Node:
    return _get_parser().parse(line.encode(errors="replace")).root_node


def walk_nodes(root: Node, leaf_types: tuple[str, ...] = ()) -> Iterator[Node]:
    """Yields the nodes of `root` in source order, without descending into `leaf_types`."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if node.type not in leaf_types:
            stack.extend(reversed(node.children))


def get_node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def is_parse_reliable(line: str, root: Node) -> bool:
    """Returns whether bash would run only the commands in `root`, the parse tree of `line`."""
    source = line.encode(errors="replace")
    if root.has_error or _QUOTED_SUBSCRIPT.search(source):
        return False
    return _are_tokens_reliable(source, root, 0, len(source))


def _are_tokens_reliable(source: bytes, root: Node, position: int, end: int) -> bool:
    """Returns whether bash would split `source[position:end]` into the tokens of `root`."""
    for node in walk_nodes(root, _ATOMIC_TYPES):
        if node.type == "command" and _spans_lines(source, node):
            return False
        if node.type == "simple_expansion" and _WORD_DELIMITER.search(node.text or b""):
            return False
        if node.type in _SUBSTITUTIONS and _is_ambiguous_substitution(source, node):
            return False
        if node.child_count and node.type not in _ATOMIC_TYPES:
            continue
        if not (
            _TOKEN_SEPARATOR.fullmatch(source, position, node.start_byte)
            and _is_token_reliable(source, node)
        ):
            return False
        position = node.end_byte
    return bool(_TOKEN_SEPARATOR.fullmatch(source, position, end))


def _is_token_reliable(source: bytes, node: Node) -> bool:
    """Returns whether bash would read `node` as one token that hides no command."""
    text = node.text or b""
    if node.type == "comment":
        return source[max(node.start_byte - 1, 0) : node.start_byte] in (b"", b" ", b"\t", b"\n")
    if node.type == "heredoc_end":
        before, after = source[: node.start_byte], source[node.end_byte :][:1]
        return before.rstrip(b"\t").endswith(b"\n") and after in (b"", b"\n")
    if not node.is_named or node.type == "raw_string" or _is_quoted_heredoc(node):
        return node.type != "``"
    if node.type == "ansi_c_string":
        return b"'" not in _ESCAPE_SEQUENCE.sub(b"", text[2:-1])
    if node.type not in _ATOMIC_TYPES:
        unescaped_text = _ESCAPE_SEQUENCE.sub(b"", text)
        is_word = node.type in ("word", "regex", "extglob_pattern")
        return not (
            _CODE_EXECUTION.search(unescaped_text)
            or (is_word and _WORD_DELIMITER.search(unescaped_text))
        )
    literal, position = b"", node.start_byte
    for descendant in walk_nodes(node, _SUBSTITUTIONS):
        if descendant.type in _SUBSTITUTIONS:
            if not _are_tokens_reliable(
                source, descendant, descendant.start_byte, descendant.end_byte
            ):
                return False
            literal, position = (
                literal + source[position : descendant.start_byte],
                descendant.end_byte,
            )
    unescaped_text = _ESCAPE_SEQUENCE.sub(b"", literal + source[position : node.end_byte])
    opens_process = node.type == "expansion" and (
        b"<(" in unescaped_text or b">(" in unescaped_text
    )
    return not (_CODE_EXECUTION.search(unescaped_text) or opens_process)


def _spans_lines(source: bytes, command: Node) -> bool:
    pairs = zip(command.children, command.children[1:], strict=False)
    gaps = (source[left.end_byte : right.start_byte] for left, right in pairs)
    return any(b"\n" in gap.replace(b"\\\n", b"") for gap in gaps)


def _is_ambiguous_substitution(source: bytes, substitution: Node) -> bool:
    """Returns whether `substitution` is in backticks and contains escapes or more backticks.

    Bash finds the closing backtick and removes escapes before it parses the content.
    """
    text = source[substitution.start_byte : substitution.end_byte].strip()
    return text.endswith(b"`") and (b"\\" in text or text.count(b"`") > 2)


def _is_quoted_heredoc(node: Node) -> bool:
    if node.type != "heredoc_body" or not node.parent:
        return False
    start = next(child for child in node.parent.children if child.type == "heredoc_start")
    return any(character in get_node_text(start) for character in "'\"\\")
