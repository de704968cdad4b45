"""A checklist for the next release."""

state = State(done=set(), version="")
MANUAL_STEPS = ["Tests pass", "Version number raised", "Documentation is current"]


def view():
    dirty = sh("git status --porcelain", every=3)
    if dirty.error:
        return Text(dirty.error, "warn")
    last_tag = sh("git describe --tags --abbrev=0 2>/dev/null || true", every=3).text.strip()
    revision_range = f"refs/tags/{last_tag}..HEAD" if last_tag else "HEAD"
    commits = sh(
        ["git", "log", "--format=%h%x1f%s%x1f%aN", revision_range, "--"],
        every=3,
        parse=parse_commit,
    ).rows
    changed_paths = sh(
        ["git", "log", "--format=", "--name-only", revision_range, "--"], every=3
    ).rows
    behind = sh("git rev-list --count HEAD..@{upstream} 2>/dev/null || echo 0", every=3).text
    checks = {
        "Everything is committed": not dirty.rows,
        "Not behind the upstream branch": behind.strip() == "0",
        "There is something to release": bool(commits),
        "The changelog has changed": any(
            re.match("change|news|history", path, re.I) for path in changed_paths
        ),
    }
    passed, total = sum(checks.values()) + len(state.done), len(checks) + len(MANUAL_STEPS)
    version = state.version or increment_version(last_tag)
    return Column(
        Row(Stat("Last release", last_tag or "none"), Stat("Commits since", len(commits))),
        Progress(passed / total, f"{passed} of {total} done"),
        [
            Text(f"{'✓' if ok else '✗'} {label}", "ok" if ok else "warn")
            for label, ok in checks.items()
        ],
        [Checkbox(step, step in state.done, partial(set_step_done, step)) for step in MANUAL_STEPS],
        Row(
            Input("Version", version, lambda text: state.update(version=text.strip())),
            Button("Tag", lambda: create_tag(version), tone="ok", disabled=passed < total),
            Button(
                "Draft notes",
                lambda: ask(f"Draft release notes for {version} from {revision_range}."),
            ),
        ),
        Table(commits, empty="No commit is newer than the last release."),
    )


def parse_commit(line):
    return dict(zip(["commit", "subject", "author"], line.split("\x1f"), strict=True))


def increment_version(version):
    return re.sub(r"\d+(?=\D*$)", lambda match: str(int(match[0]) + 1), version) or "v0.1.0"


def set_step_done(step, done):
    state.done = state.done | {step} if done else state.done - {step}


def create_tag(version):
    def reset_checklist(result):
        if not result.error:
            state.update(done=set(), version="")

    run(["git", "tag", "-a", "-m", version, "--", version], then=reset_checklist)
