"""`pliant completion`: generates a shell completion script from the argument parsers."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Mapping

_BASH_TEMPLATE = """\
_pliant() {{
    local word command= previous=${{COMP_WORDS[COMP_CWORD-1]}} words=
    for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
        case $word in {names}) command=$word; break ;; esac
    done
    case "$command $previous" in
{cases}
    esac
    COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _pliant pliant"""
_ZSH_PREAMBLE = """\
(( $+functions[compdef] )) || { autoload -U compinit && compinit; }
autoload -U +X bashcompinit && bashcompinit
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def build_completion_script(shell: str, parsers: Mapping[str, ArgumentParser]) -> str:
    """Return the completion script for `shell`.

    `parsers` maps each subcommand to its parser, and the empty string to the main parser.
    """
    names = [name for name in parsers if name]
    flag_values: list[tuple[str, str, str]] = []  # Subcommand, flag, and the flag's choices.
    words = {name: [] if name else names.copy() for name in parsers}
    for name, parser in parsers.items():
        for action in parser._actions:
            choices = list(map(str, action.choices or ()))
            words[name] += action.option_strings or choices
            if action.nargs != 0:
                flag_values += [(name, flag, " ".join(choices)) for flag in action.option_strings]
    if shell == "fish":
        return _build_fish_script(names, flag_values, words)
    cases = [
        f'"{name} {flag}") words="{flag_choices}" ;;' for name, flag, flag_choices in flag_values
    ]
    cases += [
        f'"{name} "*) words="{" ".join(candidates)}" ;;' for name, candidates in words.items()
    ]
    body = "\n".join(f"        {case}" for case in cases)
    return _ZSH_PREAMBLE * (shell == "zsh") + _BASH_TEMPLATE.format(
        names="|".join(names), cases=body
    )


def _build_fish_script(
    names: list[str], flag_values: list[tuple[str, str, str]], words: Mapping[str, list[str]]
) -> str:
    def format_prefix(name: str) -> str:
        condition = f"{'' if name else 'not '}__fish_seen_subcommand_from {name or ' '.join(names)}"
        return f"complete -c pliant -n '{condition}'"

    lines = [
        f"{format_prefix(name)} -a '{' '.join(candidates)}'" for name, candidates in words.items()
    ]
    lines += [
        f"{format_prefix(name)} -l {flag[2:]} -xa '{flag_choices}'"
        for name, flag, flag_choices in flag_values
        if flag_choices
    ]
    return "\n".join(lines)
