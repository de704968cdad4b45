"""Open pull requests, through the GitHub CLI."""

state = State(number=None)
FIELDS = "number,title,author,isDraft,reviewDecision,statusCheckRollup,updatedAt,body"
PASSING_STATES = {"SUCCESS", "NEUTRAL", "SKIPPED"}
PENDING_STATES = {"", "PENDING", "EXPECTED"}


def view():
    if not shutil.which("gh"):
        return Text("This view needs the GitHub CLI. Install gh, then run `gh auth login`.", "warn")
    listing = sh(["gh", "pr", "list", "--limit", "100", "--json", FIELDS], every=60, network=True)
    if listing.error:
        return Column(Text(listing.error, "warn"), Button("Try again", refresh))
    rows = [build_row(pull) for pull in listing.json or []]
    failing_count = sum(row["checks"] == "failing" for row in rows)
    selected_row = next((row for row in rows if row["number"] == state.number), None)
    return Column(
        Row(
            Stat("Open", len(rows)),
            Stat("Approved", sum(row["review"] == "approved" for row in rows), tone="ok"),
            Stat("Failing", failing_count, tone="error" if failing_count else "ok"),
            Button("Refresh", refresh),
        ),
        Table(
            rows,
            format={"updated": "ago"},
            tone=lambda row: "error" if row["checks"] == "failing" else None,
            on_select=lambda row: state.update(number=row["number"]),
            actions={
                "Check out": lambda row: run(["gh", "pr", "checkout", row["number"]]),
                "Open": lambda row: run(["gh", "pr", "view", row["number"], "--web"]),
                "Review": lambda row: ask(f"Review pull request #{row['number']}."),
            },
            empty="No pull request is open.",
        ),
        selected_row and Markdown(f"## {selected_row['title']}\n\n{selected_row['_body']}"),
    )


def build_row(pull):
    # A check run has a conclusion, which is empty until it ends. A commit status has a state.
    check_states = {
        check.get("conclusion") or check.get("state") or ""
        for check in pull["statusCheckRollup"] or []
    }
    checks = (
        "failing"
        if check_states - PASSING_STATES - PENDING_STATES
        else "running"
        if check_states & PENDING_STATES
        else "passing"
    )
    review = (pull["reviewDecision"] or "").lower().replace("_", " ")
    return {
        "number": pull["number"],
        "title": pull["title"],
        "author": (pull["author"] or {}).get("login", ""),
        "checks": checks if check_states else "",
        "review": "draft" if pull["isDraft"] else review,
        "updated": pull["updatedAt"],
        "_body": pull["body"],
    }
