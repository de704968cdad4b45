state = State(path=None, staged=False, message="", error="")

def done(result):
    state.update(error=(result.error or result.text) if result.code else "")

def git(*args):
    run(["git", *args], then=done)

def committed(result):
    done(result)
    if not result.code:
        state.update(message="", path=None)

def view():
    status = sh("git status --porcelain -z --no-renames -uall", every=2)
    if status.code:
        return Text(status.error, tone="error")
    entries = [e for e in status.text.split("\0") if len(e) > 3]
    staged = [{"state": e[0], "path": e[3:]} for e in entries if e[0] not in " ?"]
    unstaged = [{"state": e[1], "path": e[3:]} for e in entries if e[1] != " "]
    picked = next((r for r in (staged if state.staged else unstaged) if r["path"] == state.path), None)
    diff = Text("Pick a file to see its diff.", tone="dim")
    if picked:
        if picked["state"] == "?":
            args = ["--no-index", "--", "/dev/null"]
        else:
            args = ["--cached", "--"] if state.staged else ["--"]
        diff = Column(Diff(sh(["git", "diff", *args, state.path], every=2).text), title=state.path)
    return Column(
        Column(Table(staged, empty="Nothing staged",
                     on_select=lambda r: state.update(path=r["path"], staged=True),
                     actions={"Unstage": lambda r: git("reset", "-q", "--", r["path"])}),
               title=f"Staged ({len(staged)})"),
        Column(Table(unstaged, empty="No unstaged changes",
                     on_select=lambda r: state.update(path=r["path"], staged=False),
                     actions={"Stage": lambda r: git("add", "--", r["path"])}),
               title=f"Unstaged ({len(unstaged)})"),
        Row(Button("Stage all", lambda: git("add", "-A"), disabled=not unstaged),
            Button("Unstage all", lambda: git("reset", "-q"), disabled=not staged)),
        diff,
        Input("Commit message", state.message, on_change=lambda v: state.update(message=v), lines=3),
        Button("Commit", lambda: run(["git", "commit", "-m", state.message], then=committed),
               tone="ok", disabled=not staged or not state.message.strip()),
        state.error and Text(state.error, tone="error"))
