import re

state = State(picked=None)
TONES = {"ok": "ok", "FAIL": "error", "ERROR": "error", "skipped": "dim",
         "expected failure": "dim", "unexpected success": "warn"}

def parse(text):
    head, *blocks = re.split(r"^={70}\n", text, flags=re.M)
    tests, current = {}, None
    for line in head.splitlines():
        if m := re.match(r"(\w+) \(([\w.]+)\)", line):
            current = tests.setdefault(m[0], {"id": m[0], "test": m[1], "suite": m[2].removesuffix("." + m[1]),
                                              "result": "unknown", "detail": ""})
        m = re.search(r"(?:^|\.\.\. )(ok|FAIL|ERROR|skipped|expected failure|unexpected success)( ['\"].*)?$", line)
        if m and current:
            current.update(result=m[1], detail=(m[2] or "").strip())
    for block in blocks:
        m = re.match(r"(FAIL|ERROR): (\w+ \([\w.]+\))", block)
        if m and m[2] in tests:
            tests[m[2]]["result"] = m[1]
            tests[m[2]]["detail"] += re.split(r"\n-{70}\nRan ", block)[0]
    return list(tests.values())

def view():
    result = sh("python3 -m unittest discover -s tests -v 2>&1")
    rows = parse(result.text)
    picked = next((r for r in rows if r["id"] == state.picked), None)
    count = lambda *names: sum(r["result"] in names for r in rows)
    return Column(
        Row(Stat("Passed", count("ok"), tone="ok"),
            Stat("Failed", count("FAIL", "ERROR"), tone="error" if result.code else "dim"),
            Stat("Skipped", count("skipped")),
            Button("Re-run", lambda: refresh())),
        Tabs({
            "Tests": Column(
                Table(rows, columns=["result", "test", "suite"], tone=lambda r: TONES.get(r["result"]),
                      on_select=lambda r: state.update(picked=r["id"]), empty="No tests ran; see Output"),
                picked and Column(Code(picked["detail"] or picked["result"], language="text"), title=picked["test"])),
            "Output": Log(result.text or result.error or ""),
        }))
