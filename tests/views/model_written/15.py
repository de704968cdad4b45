import re

def progress(tasks):
    done = sum(d for d, _ in tasks)
    return Progress(done / len(tasks) if tasks else 0, label=f"{done}/{len(tasks)} done")

def view():
    source = file("TASKS.md")
    if source.error:
        return Text(source.error, tone="error")
    sections, name = {}, "Unsorted"
    for line in source.text.splitlines():
        if line.startswith("## "):
            name = line[3:].strip()
            sections.setdefault(name, [])
        elif m := re.match(r"\s*[-*+] \[([ xX])\]\s*(.*)", line):
            sections.setdefault(name, []).append((m[1] != " ", m[2]))
    cards = [Column(progress(tasks),
                    [Text(("☑ " if done else "☐ ") + text, tone="dim" if done else None) for done, text in tasks],
                    title=title) for title, tasks in sections.items()]
    return Column(
        progress([t for tasks in sections.values() for t in tasks]),
        [Row(cards[i:i + 3]) for i in range(0, len(cards), 3)] or "No tasks found.",
        title="TASKS.md")
