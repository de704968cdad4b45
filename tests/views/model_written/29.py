import re
from collections import Counter

state = State(path=None, sha=None)

def commit(line):
    sha, when, author, subject = line.split("\t", 3)
    return {"commit": sha, "when": int(when), "author": author, "subject": subject}

def blame_rows(text):
    rows, row = [], {}
    for line in text.split("\n"):
        if line.startswith("\t"):
            rows.append({**row, "code": line[1:]})
        elif m := re.match(r"([0-9a-f]{40,64}) \d+ (\d+)", line):
            row = {"line": int(m[2]), "commit": m[1][:7]}
        elif line.startswith("author "):
            row["author"] = line[7:]
        elif line.startswith("author-time "):
            row["when"] = int(line[12:])
    return rows

def detail(path):
    blame = sh(["git", "blame", "--line-porcelain", "--", path], every=30)
    rows = blame_rows(blame.text)
    history = sh(["git", "log", "--follow", "--format=%h%x09%at%x09%aN%x09%s", "--", path], every=30, parse=commit)
    return Column(
        blame.error and Text(blame.error, tone="error"),
        Column(Bars(dict(Counter(r["author"] for r in rows).most_common())), title="Lines by author"),
        Tabs({
            "History": lambda: Column(
                Table(history.rows, format={"when": "ago"}, on_select=lambda r: state.update(sha=r["commit"])),
                state.sha and Diff(sh(["git", "show", state.sha, "--", path]).text)),
            "Blame": lambda: Table(rows, format={"when": "ago"}, empty="No lines"),
        }),
        title=path)

def view():
    listing = sh("git ls-files -z", every=30)
    paths = [p for p in listing.text.split("\0") if p.strip()]
    return Column(
        Table([{"file": p} for p in paths], on_select=lambda r: state.update(path=r["file"], sha=None),
              empty=listing.error or "No tracked files"),
        detail(state.path) if state.path else Text("Pick a file.", tone="dim"))
