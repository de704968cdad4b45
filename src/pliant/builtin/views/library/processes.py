"""What is running, by processor time and memory."""

state = State(user="everyone")


def view():
    all_rows = processes(every=2).rows
    users = ["everyone", *sorted({row["user"] for row in all_rows})]
    visible_rows = [row for row in all_rows if state.user in ("everyone", row["user"])]
    load = sum(row["cpu"] for row in all_rows) / (os.cpu_count() or 1)
    return Column(
        Row(
            Stat("Processes", len(visible_rows)),
            Stat("CPU", min(load, 100), tone="warn" if load > 80 else None, format="percent"),
            Stat("Memory", sum(row["mem"] for row in visible_rows), format="bytes"),
            Select(users, state.user, lambda user: state.update(user=user), "User"),
        ),
        Table(
            visible_rows,
            sort="-cpu",
            format={"cpu": "percent", "mem": "bytes"},
            tone=lambda row: "warn" if row["cpu"] > 50 else None,
            actions={
                "Kill": lambda row: run(["kill", row["pid"]]),
                "Force kill": lambda row: run(["kill", "-9", row["pid"]]),
                "Explain": lambda row: ask(f"What is process {row['pid']} doing?"),
            },
        ),
    )
