"""Changes, history, branches and authors."""

state = State(path=None, commit=None)
GIT = ["git", "-c", "core.quotePath=false"]
STATUS_LABELS = {
    "?": "new",
    "A": "added",
    "M": "modified",
    "D": "deleted",
    "R": "renamed",
    "T": "type",
}


def view():
    status = sh([*GIT, "status", "--porcelain", "--branch", "--no-renames", "-uall", "-z"], every=2)
    if status.error:
        return Text(status.error, "warn")
    heading, *entries = status.text.rstrip("\0").split("\0")
    changes = [parse_change(entry) for entry in entries]
    branch, _, tracking_status = heading.removeprefix("## ").partition(" [")
    log = sh(
        [*GIT, "log", "-n", "2000", "--format=%h%x1f%at%x1f%aN%x1f%s"], every=5, parse=parse_commit
    )
    commits = [] if log.error else log.rows  # A repository with no commit yet.
    return Column(
        Row(
            Stat("Branch", branch.partition("...")[0].removeprefix("No commits yet on ")),
            tracking_status and Stat("Upstream", tracking_status.rstrip("]"), tone="warn"),
            Stat("Changed", len(changes), tone="warn" if changes else "ok"),
            commits and Stat("Last commit", commits[0]["when"], format="ago"),
        ),
        commits and Sparkline(count_commits_per_day(commits), "Commits, last 30 days"),
        Tabs(
            {
                "Changes": lambda: render_changes_tab(changes),
                "History": lambda: render_history_tab(commits),
                "Branches": render_branches_tab,
                "Authors": lambda: Bars(
                    Counter(commit["author"] for commit in commits).most_common(15)
                ),
            }
        ),
    )


def parse_change(entry):
    index, tree, path = entry[0], entry[1], entry[3:]
    conflict = "U" in entry[:2] or entry[:2] in ("AA", "DD")
    label = "conflict" if conflict else STATUS_LABELS.get(index.strip() or tree, "changed")
    return {"path": path, "state": label, "staged": index not in " ?" and not conflict}


def parse_commit(line):
    sha, timestamp, author, subject = line.split("\x1f", 3)
    return {"commit": sha, "subject": subject, "author": author, "when": int(timestamp)}


def count_commits_per_day(commits):
    ages = Counter(int((time.time() - commit["when"]) // 86400) for commit in commits)
    return [ages[days] for days in range(29, -1, -1)]


def render_changes_tab(changes):
    def select_row(row):
        state.path = row["path"]

    selected = next((row for row in changes if row["path"] == state.path), None)
    tones = {"conflict": "error", "deleted": "warn", "new": "ok"}
    return Column(
        Row(
            Table(
                changes,
                tone=lambda row: tones.get(row["state"]),
                on_select=select_row,
                on_cursor=select_row,
                empty="Nothing has changed.",
            ),
            changes and Diff(get_diff(selected or changes[0])),
        ),
        changes and Button("Explain", lambda: ask("Summarise my uncommitted changes.")),
    )


def get_diff(row):
    diff_arguments = ["--no-index", "--", "/dev/null"] if row["state"] == "new" else ["HEAD", "--"]
    diff_arguments = ["--cached", "--"] if row["state"] == "added" else diff_arguments
    return sh([*GIT, "--literal-pathspecs", "diff", *diff_arguments, row["path"]], every=2).text


def render_history_tab(commits):
    def select_row(row):
        state.commit = row["commit"]

    selected = state.commit or next((row["commit"] for row in commits), None)
    return Row(
        Table(
            commits,
            format={"when": "ago"},
            on_select=select_row,
            on_cursor=select_row,
            actions={"Explain": lambda row: ask(f"Explain commit {row['commit']}.")},
            empty="There are no commits yet.",
        ),
        selected and Diff(sh([*GIT, "show", "--format=%B", selected]).text),
    )


def render_branches_tab():
    def parse_branch(line):
        head_marker, name, timestamp, tracking_status = line.split("\x1f")
        return {
            "branch": name,
            "upstream": tracking_status.strip("[]"),
            "when": int(timestamp),
            "_here": head_marker,
        }

    fields = "%(HEAD)%1f%(refname:short)%1f%(committerdate:unix)%1f%(upstream:track)"
    branches = sh(
        [*GIT, "for-each-ref", f"--format={fields}", "refs/heads"], every=5, parse=parse_branch
    )
    return Table(
        branches.rows,
        sort="-when",
        format={"when": "ago"},
        tone=lambda row: "ok" if row["_here"] == "*" else None,
        actions={"Switch": lambda row: run(["git", "switch", "--", row["branch"]])},
    )
