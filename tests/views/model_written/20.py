import math, time

WORK, BREAK = 25 * 60, 5 * 60
state = State(elapsed=0, since=None, finished=0, resting=False)

def current():
    """Return (resting, elapsed, finished, running), moving on once a phase has ended."""
    running = state.since is not None
    elapsed = state.elapsed + (time.time() - state.since if running else 0)
    if elapsed >= (BREAK if state.resting else WORK):
        return not state.resting, 0, state.finished + (not state.resting), False
    return state.resting, elapsed, state.finished, running

def set_running(on):
    resting, elapsed, finished, _ = current()
    state.update(resting=resting, elapsed=elapsed, finished=finished, since=time.time() if on else None)

def reset():
    state.update(finished=current()[2], resting=False, elapsed=0, since=None)

def view():
    resting, elapsed, finished, running = current()
    if running:
        sh("date +%s", every=1)  # redraw each second
    length = BREAK if resting else WORK
    minutes, seconds = divmod(math.ceil(length - elapsed), 60)
    return Column(
        Row(Stat("Break" if resting else "Focus", f"{minutes:02}:{seconds:02}", tone="ok" if resting else "info"),
            Stat("Finished sessions", finished)),
        Progress(elapsed / length, label="Running" if running else "Paused" if elapsed else "Ready"),
        Row(Button("Start", lambda: set_running(True), tone="ok", disabled=running),
            Button("Pause", lambda: set_running(False), disabled=not running),
            Button("Reset", reset)),
        title="Pomodoro")
