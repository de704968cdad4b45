"""Registers the slash commands for providers, models, sign-in, context and cost."""

from __future__ import annotations

from pliant.api.context import Context
from pliant.builtin import lazy_command

_MODULE = "pliant.builtin.models.commands"
_COMMANDS = (
    lazy_command(
        f"{_MODULE}:select_model",
        "model",
        "List the provider's models, or change to one.",
        area="Model",
        usage="[ID]",
    ),
    lazy_command(
        f"{_MODULE}:select_provider",
        "provider",
        "List the providers, or change to one.",
        area="Model",
        usage="[ID]",
    ),
    lazy_command(
        f"{_MODULE}:set_effort",
        "effort",
        "Show or set how hard the model reasons.",
        area="Model",
        usage="[LEVEL]",
    ),
    lazy_command(
        f"{_MODULE}:toggle_tools",
        "tools",
        "List the model's tools, or give it none.",
        area="Model",
        usage="[on|off]",
    ),
    lazy_command(
        f"{_MODULE}:log_in",
        "login",
        "Sign in, or enter an API key.",
        area="Model",
        usage="[PROVIDER]",
    ),
    lazy_command(
        f"{_MODULE}:log_out",
        "logout",
        "Forget a sign-in or an API key.",
        area="Model",
        usage="[PROVIDER]",
    ),
    lazy_command(
        f"{_MODULE}:compact_conversation",
        "compact",
        "Shrink the conversation to a summary.",
        area="Sessions",
        usage="[FOCUS]",
    ),
    lazy_command(
        f"{_MODULE}:show_context", "context", "Show what fills the model's window.", area="Sessions"
    ),
    lazy_command(
        f"{_MODULE}:show_cost",
        "cost",
        "Show this session's tokens, cache hits and cost.",
        area="Sessions",
    ),
)


def register(ctx: Context) -> None:
    for command in _COMMANDS:
        ctx.commands.register(command)
