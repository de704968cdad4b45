state = State(picked=None)

SCRIPT = r'''
import json, os, re
from urllib.parse import unquote
LINK = re.compile(r"(?:\]\(\s*|^ {0,3}\[(?!\^)[^\]]+\]:\s*)(?:<([^>]+)>|((?:[^\s()]|\([^\s()]*\))+))")
broken, count, links = [], 0, 0
for root, dirs, files in os.walk("."):
    dirs[:] = sorted(d for d in dirs if d not in (".git", "node_modules", "venv", ".venv"))
    for name in sorted(files):
        path = os.path.normpath(os.path.join(root, name))
        if not name.lower().endswith((".md", ".markdown")) or not os.path.isfile(path):
            continue
        count += 1
        fence = None
        for n, line in enumerate(open(path, errors="replace"), 1):
            mark = re.match(r"\s*(`{3,}|~{3,})", line)
            if mark and (not fence or mark[1].startswith(fence)):
                fence = None if fence else mark[1]
            if fence or mark:
                continue
            for m in LINK.finditer(re.sub(r"`[^`]*`", "", line)):
                link = m[1] or m[2]
                if re.match(r"[a-zA-Z][\w+.-]*:|//|#", link):
                    continue
                links += 1
                target = unquote(re.split("[#?]", link)[0])
                target = os.path.normpath("." + target if target.startswith("/") else os.path.join(root, target))
                if not os.path.exists(target):
                    broken.append({"file": path, "line": n, "link": link, "missing": target})
print(json.dumps({"broken": broken, "files": count, "links": links}))
'''

def preview(r):
    start = max(1, r["line"] - 4)
    lines = file(r["file"]).text.split("\n")[start - 1:r["line"] + 4]
    return Column(Code("\n".join(lines), language="markdown", start_line=start, highlight=[r["line"]]), title=r["file"])

def view():
    scan = sh(["python3", "-c", SCRIPT], every=10)
    if scan.code:
        return Text(scan.error, tone="error")
    data = scan.json
    return Column(
        Row(Stat("Markdown files", data["files"]), Stat("Relative links", data["links"]),
            Stat("Broken", len(data["broken"]), tone="error" if data["broken"] else "ok")),
        Table(data["broken"], on_select=lambda r: state.update(picked=r), empty="No broken links",
              actions={"Fix": lambda r: ask(f"Fix the broken relative link at {r['file']}:{r['line']}.")}),
        state.picked and preview(state.picked),
        Text("Checks that targets exist; #anchors are not checked.", tone="dim"))
