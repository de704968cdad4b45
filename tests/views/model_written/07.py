import re
from collections import Counter

LINE = re.compile(r'(\S+) \S+ \S+ \[([^\]]+)\] "(.*?)" (\d{3}) (\d+|-)')

def parse(line):
    m = LINE.match(line)
    if not m:
        return None
    request = m[3].split()
    return {"time": m[2], "ip": m[1], "method": request[0] if request else "-",
            "path": request[1].split("?")[0] if len(request) > 1 else "-",
            "status": int(m[4]), "size": 0 if m[5] == "-" else int(m[5])}

def view():
    log = file("logs/access.log", parse=parse)
    rows = log.rows
    if not rows:
        return Text(log.error or "No requests in logs/access.log yet.", tone="warn")
    errors = [r for r in rows if r["status"] >= 400]
    server = sum(r["status"] >= 500 for r in errors)
    top = lambda key: Bars(dict(Counter(r[key] for r in rows).most_common(10)))
    return Column(
        Row(Stat("Requests", len(rows)),
            Stat("Unique IPs", len({r["ip"] for r in rows})),
            Stat("Error rate (4xx+5xx)", 100 * len(errors) / len(rows), format="percent", tone="warn" if errors else "ok"),
            Stat("5xx rate", 100 * server / len(rows), format="percent", tone="error" if server else "ok")),
        Column(Bars(dict(sorted(Counter(str(r["status"]) for r in rows).items()))), title="Status codes"),
        Row(Column(top("path"), title="Top paths"), Column(top("ip"), title="Top IPs")),
        Column(Table(errors[::-1], format={"size": "bytes"}, empty="No errors",
                     tone=lambda r: "error" if r["status"] >= 500 else "warn"), title="Errors, newest first"))
