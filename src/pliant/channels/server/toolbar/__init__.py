"""The browser toolbar. Its source files are served as one script, with no build step."""

import json
from functools import cache
from importlib.resources import files

_SCRIPT_FILES = ("dom.js", "describe.js", "server.js", "picker.js", "panel.js", "main.js")


@cache
def build_toolbar_script() -> str:
    """Concatenate the scripts and the style sheet inside one function scope."""
    directory = files(__name__)
    styles = json.dumps((directory / "styles.css").read_text("utf-8"))
    code = "\n".join((directory / name).read_text("utf-8") for name in _SCRIPT_FILES)
    return f'(() => {{\n"use strict";\nconst STYLES = {styles};\n{code}}})();\n'
