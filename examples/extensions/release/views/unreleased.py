"""The commits since the last tag."""


def view():
    log = sh(
        "git log --format='%h %s' $(git describe --tags --abbrev=0 2>/dev/null | sed 's/$/../')",
        every=10,
        parse=lambda line: dict(zip(("commit", "subject"), line.split(" ", 1), strict=False)),
    )
    return Column(
        Row(Stat("Commits", len(log.rows)), Button("Release", lambda: ask("Prepare a release"))),
        Table(log.rows, empty="Nothing new since the last tag."),
    )
