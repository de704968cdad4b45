state = State(picked=None, only=False)

SCRIPT = '''
import ast, json, os
rows, errors = [], []
def walk(node, path, prefix):
    for n in ast.iter_child_nodes(node):
        if isinstance(n, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            kind = "class" if isinstance(n, ast.ClassDef) else "method" if isinstance(node, ast.ClassDef) else "function"
            rows.append({"file": path, "line": n.lineno, "kind": kind, "name": prefix + n.name,
                         "length": n.end_lineno - n.lineno + 1, "docstring": "yes" if ast.get_docstring(n) else "no"})
            walk(n, path, prefix + n.name + ".")
        else:
            walk(n, path, prefix)
for root, dirs, files in os.walk("."):
    dirs[:] = sorted(d for d in dirs if not d.startswith(".") and d not in ("node_modules", "venv", "site-packages"))
    for name in sorted(files):
        if name.endswith(".py"):
            path = os.path.normpath(os.path.join(root, name))
            try:
                with open(path, "rb") as f:
                    walk(ast.parse(f.read()), path, "")
            except (SyntaxError, ValueError, OSError) as e:
                errors.append(f"{path}: {e}")
print(json.dumps({"rows": rows, "errors": errors}))
'''

def preview(r):
    lines = file(r["file"]).text.split("\n")[r["line"] - 1:r["line"] - 1 + r["length"]]
    return Column(Code("\n".join(lines), language="python", start_line=r["line"]), title=f"{r['file']}: {r['name']}")

def view():
    scan = sh(["python3", "-c", SCRIPT], every=15)
    if scan.code:
        return Text(scan.error, tone="error")
    rows = scan.json["rows"]
    missing = [r for r in rows if r["docstring"] == "no"]
    classes = sum(r["kind"] == "class" for r in rows)
    return Column(
        Row(Stat("Classes", classes), Stat("Functions", len(rows) - classes),
            Stat("No docstring", len(missing), tone="warn" if missing else "ok")),
        [Text(e, tone="error") for e in scan.json["errors"]],
        Checkbox("Missing docstrings only", state.only, lambda v: state.update(only=v)),
        Table(missing if state.only else rows, on_select=lambda r: state.update(picked=r),
              tone=lambda r: "warn" if r["docstring"] == "no" else None, empty="Nothing found"),
        state.picked and preview(state.picked))
