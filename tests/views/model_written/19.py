state = State(sha=None, output="", failed=False)

def parse(line):
    ref, sha, when, message = line.split("\t", 3)
    return {"stash": ref, "sha": sha, "created": int(when), "message": message}

def done(r):
    state.update(failed=bool(r.code), output="\n".join(t for t in (r.text, r.error) if t))

def view():
    stashes = sh("git stash list --format=%gd%x09%H%x09%ct%x09%gs", every=3, parse=parse)
    picked = next((r for r in stashes.rows if r["sha"] == state.sha), None)
    return Column(
        stashes.error and Text(stashes.error, tone="error"),
        Table(stashes.rows, columns=["stash", "created", "message"], format={"created": "ago"}, empty="No stashes",
              on_select=lambda r: state.update(sha=r["sha"]),
              actions={"Apply": lambda r: run(["git", "stash", "apply", r["stash"]], then=done),
                       "Drop": lambda r: run(["git", "stash", "drop", r["stash"]], then=done)}),
        state.output and Text(state.output, tone="error" if state.failed else "ok"),
        picked and Column(Diff(sh(["git", "stash", "show", "-p", "--include-untracked", picked["sha"]]).text),
                          title=picked["message"]),
        title="Stashes")
