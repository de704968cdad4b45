import os
from collections import Counter

LANGUAGES = {".py": "Python", ".js": "JavaScript", ".jsx": "JavaScript", ".ts": "TypeScript", ".tsx": "TypeScript",
             ".go": "Go", ".rs": "Rust", ".java": "Java", ".rb": "Ruby", ".c": "C", ".h": "C", ".cpp": "C++",
             ".sh": "Shell", ".html": "HTML", ".css": "CSS", ".sql": "SQL", ".md": "Markdown", ".json": "JSON",
             ".toml": "TOML", ".yml": "YAML", ".yaml": "YAML", ".xml": "XML", ".csv": "CSV",
             "Makefile": "Makefile", "Dockerfile": "Dockerfile"}

def count(line):
    path, _, n = line.rpartition("\0")
    return {"path": path, "lines": int(n)} if n.isdigit() else None

def size(line):
    n, _, path = line.partition(" ")
    return {"path": path, "size": int(n)} if n.isdigit() else None

def view():
    counts = sh("git grep -Icz -e '[^[:space:]]'", every=60, parse=count)
    sizes = sh("git ls-files -z | xargs -0 -r stat -c '%s %n' --", every=60, parse=size)
    totals = Counter()
    for r in counts.rows:
        ext = os.path.splitext(r["path"])[1].lower()
        totals[LANGUAGES.get(ext or os.path.basename(r["path"]), ext or "Other")] += r["lines"]
    return Column(
        counts.error and Text(counts.error, tone="warn"),
        Row(Stat("Non-blank lines", sum(totals.values())), Stat("Tracked files", len(sizes.rows)),
            Stat("Total size", sum(r["size"] for r in sizes.rows), format="bytes")),
        Column(Bars(dict(totals.most_common())), title="Lines by language"),
        Column(Table(sorted(sizes.rows, key=lambda r: -r["size"])[:10], format={"size": "bytes"}),
               title="10 largest tracked files"))
