import json, math

state = State(level="All", service="All")
TONES = {"error": "error", "fatal": "error", "critical": "error", "warn": "warn", "warning": "warn", "debug": "dim"}

def parse(line):
    try:
        r = json.loads(line)
    except ValueError:
        return None
    if not isinstance(r, dict):
        return None
    return {"ts": r.get("ts"), "level": str(r.get("level", "-")), "service": str(r.get("service", "-")),
            "msg": r.get("msg", ""), "ms": r.get("ms")}

def percentile(values, p):
    return f"{sorted(values)[math.ceil(p * len(values)) - 1]:,.1f} ms" if values else "-"

def view():
    log = file("logs/app.jsonl", parse=parse, tail=10000)
    rows = [r for r in log.rows if state.level in ("All", r["level"]) and state.service in ("All", r["service"])]
    ms = [r["ms"] for r in rows if isinstance(r["ms"], (int, float))]
    options = lambda key: ["All"] + sorted({r[key] for r in log.rows})
    return Column(
        log.error and Text(log.error, tone="error"),
        Row(Select(options("level"), state.level, lambda v: state.update(level=v), label="Level"),
            Select(options("service"), state.service, lambda v: state.update(service=v), label="Service")),
        Row(Stat("Entries", len(rows)), Stat("p50", percentile(ms, 0.5)), Stat("p95", percentile(ms, 0.95))),
        ms and Sparkline(ms[-100:], label="Recent latency (ms)"),
        Table(rows[::-1], tone=lambda r: TONES.get(r["level"].lower()), empty="No matching entries"),
        title="logs/app.jsonl (last 10,000 lines, newest first)")
