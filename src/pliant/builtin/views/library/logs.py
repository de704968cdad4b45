"""Follow a log file, with a filter."""

state = State(path="", filter="", problems_only=False)
FIND_COMMAND = (
    r"find . -maxdepth 5 \( -name .git -o -name node_modules -o -name .venv \) -prune"
    r" -o -type f -iname '*.log' -exec ls -td {} + 2>/dev/null | head -50"
)
ERROR = re.compile(r"\b(error|fatal|critical|panic|traceback|exception)\b", re.IGNORECASE)
WARNING = re.compile(r"\bwarn(ing)?\b", re.IGNORECASE)


def view():
    log_paths = sh(FIND_COMMAND, every=10, parse=lambda line: line.removeprefix("./")).rows
    path = state.path or next(iter(log_paths), "")
    return Column(
        Row(
            log_paths and Select(sorted({*log_paths, path}), path, select_log, "Log"),
            Input("Path", on_submit=select_log),
        ),
        render_log(path) if path else Text("No .log file is here. Type a file's path.", "dim"),
    )


def select_log(path):
    state.path = path.strip()


def render_log(path):
    lines = file(path, tail=2000).rows
    errors, warnings = (
        sum(1 for line in lines if pattern.search(line)) for pattern in (ERROR, WARNING)
    )
    visible_lines = [line for line in lines if state.filter.lower() in line.lower()]
    if state.problems_only:
        visible_lines = [
            line for line in visible_lines if ERROR.search(line) or WARNING.search(line)
        ]
    excerpt = "\n".join(visible_lines[-60:])
    return [
        Row(
            Stat("Latest lines", len(lines)),
            Stat("Errors", errors, tone="error" if errors else "ok"),
            Stat("Warnings", warnings, tone="warn" if warnings else "ok"),
        ),
        Row(
            Input("Filter", state.filter, lambda text: state.update(filter=text)),
            Checkbox(
                "Problems only",
                state.problems_only,
                lambda is_checked: state.update(problems_only=is_checked),
            ),
            Button("Explain", lambda: ask(f"Explain these lines of {path}:\n{excerpt}")),
        ),
        Log(visible_lines),
    ]
