"""What has changed since a commit or a branch."""

state = State(base="HEAD", path=None)
GIT = ["git", "-c", "core.quotePath=false", "--literal-pathspecs"]


def view():
    refs = sh("git for-each-ref --sort=-committerdate --count=30 --format='%(refname:short)'")
    if refs.error:
        return Text(refs.error, "warn")
    diff_arguments = ["--no-renames", "--merge-base", state.base, "--"]
    stats = sh([*GIT, "diff", "--numstat", "-z", *diff_arguments], every=2)
    untracked = sh([*GIT, "ls-files", "--others", "--exclude-standard", "-z"], every=2)
    files = [parse_numstat(entry) for entry in stats.text.split("\0") if entry]
    files += [{"path": path, "_new": True} for path in untracked.text.split("\0") if path]
    selected_row = next(
        (row for row in files if row["path"] == state.path), files[0] if files else None
    )
    if selected_row and selected_row.get("_new"):
        diff_arguments = ["--no-index", "--", "/dev/null"]
    return Column(
        Row(
            Stat("Files", len(files)),
            Stat("Added", sum(row.get("added") or 0 for row in files), tone="ok"),
            Stat("Removed", sum(row.get("removed") or 0 for row in files), tone="error"),
            Select(["HEAD", *refs.rows], state.base, lambda ref: state.update(base=ref), "Since"),
        ),
        Row(
            Table(
                [{"path": "", "added": None, "removed": None} | row for row in files],
                tone=lambda row: "ok" if row.get("_new") else None,
                on_select=select_file,
                on_cursor=select_file,
                actions={"Review": lambda row: ask(f"Review {row['path']} since {state.base}.")},
                empty="Nothing has changed.",
            ),
            selected_row
            and Diff(sh([*GIT, "diff", *diff_arguments, selected_row["path"]], every=2).text),
        ),
    )


def parse_numstat(entry):
    added, removed, path = entry.split("\t", 2)
    if added == "-":  # A binary file.
        return {"path": path}
    return {"path": path, "added": int(added), "removed": int(removed)}


def select_file(row):
    state.path = row["path"]
