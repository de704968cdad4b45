import os, time
from collections import deque

state = State(message="")
history = deque(maxlen=120)

def kill(row, signal):
    run(["kill", signal, str(row["pid"])], then=lambda r: state.update(
        message=r.error if r.code else f"Sent {signal[1:]} to {row['pid']}"))

def view():
    procs = processes()
    rows = procs.rows
    cpu = min(100, sum(r["cpu"] for r in rows) / (os.cpu_count() or 1))
    now = time.monotonic()
    if rows and (not history or now - history[-1][0] >= 1):
        history.append((now, cpu))
    return Column(
        procs.error and Text(procs.error, tone="error"),
        Row(Stat("CPU", cpu, format="percent", tone="warn" if cpu > 80 else "ok"),
            Stat("Processes", len(rows)),
            Stat("Load", round(os.getloadavg()[0], 2))),
        Sparkline([v for _, v in history], label="CPU history (% of all cores)"),
        Table(rows, columns=["pid", "user", "cpu", "mem", "command"], sort="-mem", format={"cpu": "percent"},
              tone=lambda r: "warn" if r["cpu"] > 80 else None,
              actions={"Kill": lambda r: kill(r, "-TERM"), "Force kill": lambda r: kill(r, "-KILL")}),
        state.message and Text(state.message, tone="info"))
