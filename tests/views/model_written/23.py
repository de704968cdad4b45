import re

state = State(start=None, end=None)
TYPES = {"feat": "Features", "fix": "Bug fixes", "perf": "Performance", "refactor": "Refactoring",
         "docs": "Documentation", "test": "Tests", "build": "Build", "ci": "CI", "style": "Style",
         "chore": "Chores", "revert": "Reverts"}

def changelog(log, title):
    groups = {name: [] for name in ["Breaking changes", *TYPES.values(), "Other"]}
    for entry in log.split("\x1e"):
        if not entry.strip():
            continue
        sha, subject, body = entry.lstrip("\n").split("\t", 2)
        m = re.match(r"(\w+)(?:\((.*?)\))?(!)?:\s*(.+)", subject)
        group = TYPES.get(m[1].lower(), "Other") if m else "Other"
        if group != "Other":
            subject = (f"**{m[2]}:** " if m[2] else "") + m[4]
        if (m and m[3]) or re.search(r"^BREAKING[ -]CHANGE:", body, re.M):
            group = "Breaking changes"
        groups[group].append(f"- {subject} ({sha})")
    parts = [f"### {name}\n\n" + "\n".join(lines) for name, lines in groups.items() if lines]
    return "\n\n".join([f"## {title}", *parts]) if parts else ""

def view():
    tags = sh("git tag --sort=-v:refname", every=15).text.split()
    if not tags:
        return Text("No tags found in this repository.", tone="warn")
    start = state.start or tags[min(1, len(tags) - 1)]
    end = state.end or (tags[0] if len(tags) > 1 else "HEAD")
    log = sh(["git", "log", "--no-merges", "--format=%h%x09%s%x09%b%x1e", f"{start}..{end}", "--"])
    text = changelog(log.text, f"{end} (since {start})")
    return Column(
        Row(Select(tags, start, lambda v: state.update(start=v), label="From"),
            Select(["HEAD", *tags], end, lambda v: state.update(end=v), label="To")),
        Tabs({"Preview": Markdown(text), "Markdown": Code(text, language="markdown")})
        if text else Text(log.error or "No commits in this range. From should be the older tag.", tone="warn"),
        Button("Add to CHANGELOG.md", lambda: ask(f"Add this draft to CHANGELOG.md:\n\n{text}"), disabled=not text))
