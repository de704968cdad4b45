"""The smallest useful extension: a tool, a command and a line in the system prompt."""


def word_count(text: str) -> str:
    """Count the words in a text."""
    return str(len(text.split()))


def greet(args: str) -> str:
    """Say hello."""
    return f"Hello, {args}"


def register(ctx):
    ctx.tools.register(word_count, effects=[])
    ctx.commands.register(greet, usage="NAME")
    ctx.hooks.add("system_prompt", lambda prompt: prompt + "\nCount words with word_count.")
