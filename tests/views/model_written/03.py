state = State(metric="commits")

def view():
    log = sh("git log --no-merges --numstat --format=@%at%x09%aN", every=60)
    if log.code:
        return Text(log.error, tone="error")
    authors, current = {}, None
    for line in log.text.splitlines():
        if line.startswith("@"):
            when, name = line[1:].split("\t", 1)
            current = authors.setdefault(name, {"author": name, "commits": 0, "added": 0, "removed": 0, "latest": 0})
            current["commits"] += 1
            current["latest"] = max(current["latest"], int(when))
        elif current and line[:1].isdigit():
            added, removed, _ = line.split("\t", 2)
            current["added"] += int(added)
            current["removed"] += int(removed)
    rows = sorted(authors.values(), key=lambda r: -r[state.metric])
    return Column(
        Row(Stat("Authors", len(rows)),
            Stat("Commits", sum(r["commits"] for r in rows)),
            Stat("Lines added", sum(r["added"] for r in rows), tone="ok"),
            Stat("Lines removed", sum(r["removed"] for r in rows), tone="error")),
        Select(["commits", "added", "removed"], state.metric, lambda v: state.update(metric=v), label="Chart"),
        Bars({r["author"]: r[state.metric] for r in rows[:15]}),
        Table(rows, format={"latest": "ago"}),
        title="Contributions (excluding merges)")
