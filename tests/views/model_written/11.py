import os

state = State(folder=".", path=None)
LANGUAGES = {"py": "python", "js": "javascript", "ts": "typescript", "md": "markdown", "rs": "rust",
             "sh": "bash", "yml": "yaml", "jsonl": "json", "txt": "text"}

def parse(line):
    p = line.split("\t", 3)
    if len(p) < 4:
        return None
    return {"name": p[3] + ("/" if p[0] == "d" else ""), "size": int(p[1]), "modified": float(p[2])}

def pick(row):
    path = os.path.join(state.folder, row["name"].rstrip("/"))
    if row["name"].endswith("/"):
        state.update(folder=path, path=None)
    else:
        state.update(path=path)

def preview(path):
    source = sh(["head", "-c", "100000", path], every=3)
    if source.error:
        return Text(source.error, tone="error")
    if "\0" in source.text:
        return Text("Binary file", tone="dim")
    ext = os.path.basename(path).rsplit(".", 1)[-1].lower()
    return Column(Code(source.text, language=LANGUAGES.get(ext, ext)),
                  len(source.text.encode(errors="replace")) >= 100000 and Text("Showing the first 100 kB", tone="dim"))

def view():
    listing = sh(["find", "-H", state.folder, "-mindepth", "1", "-maxdepth", "1", "-printf", r"%Y\t%s\t%T@\t%f\n"],
                 every=3, parse=parse)
    rows = sorted(listing.rows, key=lambda r: (not r["name"].endswith("/"), r["name"].lower()))
    return Column(
        Row(Button("Up", lambda: state.update(folder=os.path.dirname(state.folder) or ".", path=None),
                   disabled=state.folder == "."), Text(state.folder, bold=True)),
        listing.error and Text(listing.error, tone="error"),
        Table(rows, format={"size": "bytes", "modified": "ago"}, on_select=pick, empty="Empty folder",
              tone=lambda r: "info" if r["name"].endswith("/") else None),
        state.path and Column(preview(state.path), title=state.path))
