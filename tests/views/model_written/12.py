import xml.etree.ElementTree as ET

state = State(picked=None)
TONES = {"passed": "ok", "failure": "error", "error": "error", "skipped": "dim"}

def view():
    source = file("reports/junit.xml")
    try:
        root = ET.fromstring(source.text)
    except ET.ParseError as e:
        return Text(source.error or f"Could not parse reports/junit.xml: {e}", tone="error")
    rows = []
    for i, case in enumerate(root.iter("testcase")):
        problems = [c for c in case if c.tag in ("failure", "error", "skipped")]
        rows.append({"id": i, "test": case.get("name", ""), "suite": case.get("classname", ""),
                     "status": problems[0].tag if problems else "passed",
                     "time": float((case.get("time") or "0").replace(",", "")),
                     "detail": "\n".join(t for c in problems for t in (c.get("message"), c.text) if t)})
    picked = next((r for r in rows if r["id"] == state.picked), None)
    return Column(
        Row([Stat(s.title(), sum(r["status"] == s for r in rows), tone=t) for s, t in TONES.items()],
            Stat("Total time", f"{sum(r['time'] for r in rows):.2f}s")),
        Table(rows, columns=["status", "test", "suite", "time"], sort="-time", format={"time": lambda v: f"{v:.3f}s"},
              tone=lambda r: TONES[r["status"]], on_select=lambda r: state.update(picked=r["id"]), empty="No tests"),
        picked and Column(Code(picked["detail"] or "No failure text.", language="text"),
                          title=f"{picked['test']} ({picked['status']})"))
