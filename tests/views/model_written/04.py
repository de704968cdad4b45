state = State(picked=None)

def parse(line):
    p = line.split("\0", 2)
    if len(p) < 3:
        return None
    return {"kind": "FIXME" if "FIXME" in p[2] else "TODO", "path": p[0], "line": int(p[1]), "text": p[2].strip()}

def detail(r):
    lines = file(r["path"]).text.split("\n")
    start = max(1, r["line"] - 10)
    return Column(
        Code("\n".join(lines[start - 1:r["line"] + 10]), language=r["path"].rsplit(".", 1)[-1],
             start_line=start, highlight=[r["line"]]),
        Button("Ask Pliant to fix it", lambda: ask(f"Fix the {r['kind']} at {r['path']}:{r['line']}."), tone="ok"),
        title=f"{r['path']}:{r['line']}")

def view():
    found = sh("git grep -nIwzE --untracked 'TODO|FIXME'", every=5, parse=parse)
    if found.code not in (0, 1, None):
        return Text(found.error, tone="error")
    return Column(
        Row([Stat(k, sum(r["kind"] == k for r in found.rows)) for k in ("TODO", "FIXME")]),
        Table(found.rows, on_select=lambda r: state.update(picked=r),
              tone=lambda r: "warn" if r["kind"] == "FIXME" else None, empty="No TODOs or FIXMEs"),
        state.picked and detail(state.picked))
