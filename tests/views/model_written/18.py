state = State(query="", regex=False, ignore_case=True, picked=None)

def parse(line):
    p = line.split("\0", 2)
    return {"path": p[0], "line": int(p[1]), "text": p[2].strip()[:200]} if len(p) == 3 else None

def preview(r):
    start = max(1, r["line"] - 8)
    lines = file(r["path"]).text.split("\n")[start - 1:r["line"] + 8]
    return Column(Code("\n".join(lines), language=r["path"].rsplit(".", 1)[-1], start_line=start, highlight=[r["line"]]),
                  title=f"{r['path']}:{r['line']}")

def results():
    flags = ["-E" if state.regex else "-F"] + (["-i"] if state.ignore_case else [])
    found = sh(["git", "grep", "-nIz", "--untracked", *flags, "-e", state.query], parse=parse)
    if found.code not in (0, 1, None):
        return Text(found.error, tone="error")
    rows = found.rows
    return Column(
        Text(f"{len(rows)} matches in {len({r['path'] for r in rows})} files", tone="dim"),
        Table(rows, on_select=lambda r: state.update(picked=r), empty="No matches"),
        rows and preview(state.picked or rows[0]))

def view():
    return Column(
        Input("Search", state.query, on_change=lambda v: state.update(query=v, picked=None)),
        Row(Checkbox("Regex", state.regex, lambda v: state.update(regex=v, picked=None)),
            Checkbox("Ignore case", state.ignore_case, lambda v: state.update(ignore_case=v, picked=None))),
        results() if len(state.query) >= 2 else Text("Type at least two characters.", tone="dim"))
