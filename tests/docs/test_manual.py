"""The manual agrees with the code: its reference, its examples and its links."""

import re
import shlex
import subprocess
import sys
from textwrap import dedent

import pytest

from pliant import cli
from pliant.bootstrap import open_workbench
from pliant.core.services.settings import load_settings
from pliant.testing import call, say
from scripts import reference
from tests.support import ROOT, SessionDriver, run_pliant, write_files

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
FENCE = re.compile(r"^( *)(`{3,})(\w*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


def parametrize_examples(language, predicate=lambda code: True):
    cases = [
        pytest.param(dedent(match[4]), id=f"{page.name}:{text.count(chr(10), 0, match.start())}")
        for page in PAGES
        for text in [page.read_text("utf-8")]
        for match in FENCE.finditer(text)
        if match[3] == language and predicate(match[4])
    ]
    assert cases
    return pytest.mark.parametrize("code", cases)


def is_view(code):
    return "def view()" in code and not is_extension(code)


def is_extension(code):
    return "def register(" in code


async def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == await reference.render_page(), (
        "run `make reference`"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_cited_test_names_exist():
    code = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    cited_names = re.findall(
        r"`(test_[a-z0-9]+_\w+)`", "".join(page.read_text("utf-8") for page in PAGES)
    )
    assert cited_names and not [name for name in cited_names if f"def {name}(" not in code]


@parametrize_examples("toml", lambda code: "[pliant" in code)
def test_settings_load(code, tmp_path):
    (tmp_path / "config.toml").write_text(code)
    _, origins = load_settings([tmp_path / "config.toml"], {})
    assert origins


@parametrize_examples("sh", lambda code: re.search(r"(^|[|(] *)pliant ", code, re.MULTILINE))
def test_command_lines_parse(code):
    for line in re.findall(r"(?:^|[|(] *)pliant (.*)", code.replace("\\\n", " "), re.MULTILINE):
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        arguments = []
        for word in words:
            if set(word) <= set("|&;<>()"):
                break
            arguments.append(word)
        options = cli.parse_arguments(arguments)
        assert options.command or len(options.words) <= 1, f"an unknown command: {line}"


@parametrize_examples("python", is_view)
def test_views_mount(code, repo, tmp_path):
    (tmp_path / "example.py").write_text(code)
    result = run_pliant("view", str(tmp_path / "example.py"), "--once", cwd=repo)
    assert result.returncode == 0 and result.stdout.strip(), result.stderr


@parametrize_examples("python", is_extension)
async def test_extensions_load(code, repo, home, model):
    skill = "---\nname: example\ndescription: An example.\n---\nSteps.\n"
    skill_files = dict.fromkeys(re.findall(r'add_path\("([^"]+\.md)"', code), skill)
    write_files(home / "extensions", {"example.py": code, **skill_files})
    model.script(say("ok"))
    async with open_workbench(repo) as workbench:
        chat = await SessionDriver.start(workbench)
        assert (await chat.send("hello")).result.status == "ok"
        assert not [item for item in chat.state.items if getattr(item, "tone", "") == "error"]
        await chat.send("/extensions")
        assert "example" in chat.output_text


@parametrize_examples("python", lambda code: not is_view(code) and not is_extension(code))
def test_scripts_run(code, repo, model, tmp_path):
    fix = call("edit", path="calc.py", edits=[{"old_text": "a - b", "new_text": "a + b"}])
    model.otherwise = lambda request: say("Done.") if request.results else fix
    (tmp_path / "example.py").write_text(code)
    runner = ["-m", "pytest", "-q", "--asyncio-mode=auto"] if "def test_" in code else []
    command = [sys.executable, *runner, tmp_path / "example.py"]
    result = subprocess.run(command, cwd=repo, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stdout + result.stderr
