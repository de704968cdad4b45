import re

state = State(pattern=r"(?P<user>\w+)@([\w.]+)", ignore_case=False, sample="alice@example.com\nBob@Example.org")

def results():
    if not state.pattern:
        return Text("Enter a pattern.", tone="dim")
    try:
        regex = re.compile(state.pattern, re.M | (re.I if state.ignore_case else 0))
    except (re.error, OverflowError) as e:
        return Text(f"Invalid pattern: {e}", tone="error")
    names = {i: name for name, i in regex.groupindex.items()}
    rows = [{"line": state.sample.count("\n", 0, m.start()) + 1, "start": m.start(), "end": m.end(), "match": m[0],
             **{f"group {names.get(i, i)}": g for i, g in enumerate(m.groups("—"), 1)}}
            for m in regex.finditer(state.sample)]
    return Column(Stat("Matches", len(rows), tone="ok" if rows else "warn"), Table(rows, empty="No matches"))

def view():
    return Column(
        Input("Pattern", state.pattern, on_change=lambda v: state.update(pattern=v)),
        Checkbox("Ignore case", state.ignore_case, lambda v: state.update(ignore_case=v)),
        Input("Sample text", state.sample, on_change=lambda v: state.update(sample=v), lines=8),
        results(),
        title="Regex tester (Python syntax; ^ and $ match each line)")
