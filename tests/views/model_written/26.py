state = State(title="", severity="Medium", steps="", regression=False, sent="")

def send():
    ask(f"Investigate this bug report.\n\nTitle: {state.title}\nSeverity: {state.severity}\n"
        f"Regression: {'yes' if state.regression else 'no'}\n\nSteps to reproduce:\n{state.steps or '(none given)'}")
    state.update(sent=state.title, title="", severity="Medium", steps="", regression=False)

def view():
    return Column(
        Input("Title", state.title, on_change=lambda v: state.update(title=v, sent="")),
        Select(["Low", "Medium", "High", "Critical"], state.severity, lambda v: state.update(severity=v), label="Severity"),
        Input("Steps to reproduce", state.steps, on_change=lambda v: state.update(steps=v), lines=6),
        Checkbox("Regression (this used to work)", state.regression, lambda v: state.update(regression=v)),
        Button("Send to Pliant", send, tone="ok", disabled=not state.title.strip()),
        state.sent and Text(f"Sent: {state.sent}", tone="ok"),
        title="Bug report")
