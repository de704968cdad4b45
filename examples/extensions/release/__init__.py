"""An extension as a directory, with a skill and a view."""


def register(ctx):
    ctx.skills.add_path("skills/release.md")
    ctx.views.add_path("views/unreleased.py")
