state = State(path=None)

def detail(path, hits):
    source = file(path)
    missed = sorted(n for n, count in hits.items() if not count)
    return Column(
        Text(source.error, tone="error") if source.error else
        Code(source.text, language=path.rsplit(".", 1)[-1], highlight=missed),
        title=f"{path}: {len(missed)} uncovered lines")

def view():
    report = file("reports/lcov.info")
    if report.error:
        return Text(report.error, tone="error")
    files, current = {}, None
    for line in report.text.splitlines():
        if line.startswith("SF:"):
            current = files.setdefault(line[3:].strip(), {})
        elif line.startswith("DA:") and current is not None:
            n, count = line[3:].split(",")[:2]
            current[int(n)] = current.get(int(n), 0) + float(count)
    rows = []
    for path, hits in files.items():
        covered = sum(c > 0 for c in hits.values())
        rows.append({"file": path, "coverage": 100 * covered / len(hits) if hits else 100,
                     "lines": len(hits), "uncovered": len(hits) - covered})
    total = sum(r["lines"] for r in rows)
    covered = total - sum(r["uncovered"] for r in rows)
    return Column(
        Progress(covered / total if total else 0, label=f"{covered} of {total} lines covered"),
        Table(rows, sort="coverage", format={"coverage": "percent"}, empty="No coverage data",
              tone=lambda r: "ok" if r["coverage"] >= 80 else "warn" if r["coverage"] >= 50 else "error",
              on_select=lambda r: state.update(path=r["file"])),
        state.path in files and detail(state.path, files[state.path]))
