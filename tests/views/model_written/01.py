state = State(path=None)

def commit(line):
    sha, when, author, subject = line.split("\t", 3)
    return {"commit": sha, "when": int(when), "author": author, "subject": subject}

def todo(line):
    p = line.split(":", 2)
    return {"path": p[0], "line": int(p[1]), "text": p[2].strip()} if len(p) == 3 and p[1].isdigit() else None

def view():
    status = sh("git status -sb", every=5)
    if status.code:
        return Text(status.error or status.text, tone="error")
    dirty = sh("git status --porcelain", every=3, parse=lambda l: {"state": l[:2], "path": l[3:]}).rows
    commits = sh("git log -200 --format=%h%x09%ct%x09%an%x09%s", every=15, parse=commit).rows
    todos = sh("git grep -nIwE 'TODO|FIXME'", every=30, parse=todo).rows
    files = sh("git ls-files", every=30).text.splitlines()
    unmerged = sh("git branch --no-merged", every=15).text.splitlines()
    basics = {"README": "readme", "License": "license", ".gitignore": ".gitignore", "Tests": "test", "CI": ".github/workflows"}
    checks = [{"check": k, "found": "yes" if any(v in f.lower() for f in files) else "no"} for k, v in basics.items()]
    return Column(
        Text(status.text.split("\n")[0].removeprefix("## "), bold=True),
        Row(Stat("Uncommitted", len(dirty), tone="warn" if dirty else "ok"),
            Stat("Unmerged branches", len(unmerged)),
            Stat("TODO/FIXME", len(todos), tone="warn" if todos else "ok"),
            Stat("Files", len(files)),
            commits and Stat("Last commit", commits[0]["when"], format="ago")),
        Button("Run tests and review", lambda: ask("Run this repo's tests and linters and summarise any problems.")),
        Tabs({
            "Changes": lambda: Column(
                Table(dirty, on_select=lambda r: state.update(path=r["path"]), empty="Working tree clean"),
                state.path and Diff(sh(["git", "diff", "HEAD", "--", state.path], every=3).text)),
            "Recent commits": Table(commits, format={"when": "ago"}),
            "TODOs": Table(todos, empty="No TODOs"),
            "Basics": Table(checks, tone=lambda r: "ok" if r["found"] == "yes" else "warn"),
        }),
        title="Repo health")
