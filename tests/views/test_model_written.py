"""Each view that a model wrote at its first attempt does what was asked. See their README."""

import shutil
import sys
from pathlib import Path

import pytest

from pliant.testing import say
from tests.support import run_git
from tests.views.driver import MAIL, ViewDriver, write_settings
from tests.views.shop_repository import create_shop_repository

VIEWS_DIRECTORY = Path(__file__).with_name("model_written")
# For each view: each `/do` text, and the text that must then be in the frame or in a prompt.
EXPECTED_OUTPUTS = {
    "01": {"": "Uncommitted: 3", "select prices": '+PRICES = {"tea": 3, "mug": 12}'},
    "02": {
        "select prices": '"mug": 12',
        "stage prices": "Staged (2)",
        "unstage README": "Staged (1)",
        "commit message Dearer mugs": "[Dearer mugs]",
        "commit": "Nothing staged",
    },
    "03": {"": "Authors: 3   Commits: 21", "chart added": "Brook  162"},
    "04": {"select merge": "def add(self", "ask pliant to fix it": "TODO at shop/cart.py:12"},
    "05": {
        "delete merged-8": "Deleted branch merged-8",
        "delete coupons": "coupons has 1 commit(s) that are not in main",
        "delete anyway": "Deleted branch coupons",
    },
    "06": {"": "Row actions: [Kill] [Force kill]"},
    "07": {"": "Requests: 120   Unique IPs: 6   Error rate (4xx+5xx): 19.2%"},
    "08": {"": "Entries: 60   p50: 483.0 ms   p95: 857.0 ms", "level error": "<error>"},
    "09": {"": "Revenue: 1,387.00", "region north": "Revenue: 282.50"},
    "10": {
        "table users": "2  Brook",
        "your select SELECT sum(total) AS spent FROM orders": "spent\n 24.5",
        "your select DROP TABLE users": "readonly database",
    },
    "11": {"select shop/": "cart.py", "select prices": "PRICES = ", "up": "Makefile"},
    "12": {"": "Passed: 1   Failure: 1", "select test_tea": "AssertionError: 6 != 7"},
    "13": {"": "4 of 6 lines covered", "select prices": "shop/prices.py: 1 uncovered lines"},
    "14": {"": "[build]   [lint]", "deploy": "make deploy (exit 0)\ntested\nshipped"},
    "15": {"": "== Now ==\n1/2 done 50%"},
    "16": {"differences only": "status\ndb.pool"},
    "17": {"": "de: 3/4 75%\nja: 1/4 25%", "language de": "de        help  missing"},
    "18": {"search FIXME": "1 matches in 1 files", "search #1 def total": "shop/cart.py:15"},
    "19": {"select experiment": "+// An experiment.", "drop experiment": "No stashes"},
    "20": {"start": "Running", "pause": "Paused", "reset": "Focus: 25:00"},
    "21": {"pattern B(o)b": "Matches: 1", "pattern (": "Invalid pattern"},
    "22": {"": "Classes: 2   Functions: 7", "select Cart.dump": "return json.dumps"},
    "23": {"": "## v0.2.0 (since v0.1.0)\n\n### Features", "to HEAD": "add tests/test_cart.py"},
    "24": {"": "Relative links: 4   Broken: 2", "fix rollback": "link at docs/deploy.md:3"},
    "25": {"": "Python       26"},
    "26": {
        "title Cart is empty": "[Cart is empty]",
        "severity high": "<High>",
        "regression": "[x] Regression",
        "send to pliant": "Title: Cart is empty\nSeverity: High\nRegression: yes",
    },
    "27": {"re-run": "Passed: 1   Failed: 1", "select test_tea": "AssertionError: 6 != 7"},
    "28": {"select invoice": "Please pay.", "archive": "Messages: 1", "draft reply Brook": "'m2'"},
    "29": {"select shop/cart.py": "Brook  19", "blame": "class Cart:"},
    "30": {"": "Monthly payment: 1,342.05", "years 15": "Monthly payment: 1,976.98"},
}


@pytest.fixture(scope="module")
def shop_template(tmp_path_factory):
    shop = create_shop_repository(tmp_path_factory.mktemp("shop"))
    run_git(shop, "config", "user.name", "Test")
    run_git(shop, "config", "user.email", "test@example.invalid")
    return shop


@pytest.mark.skipif(sys.platform != "linux", reason="the model was told that it is on Linux")
@pytest.mark.parametrize("name", sorted(file.stem for file in VIEWS_DIRECTORY.glob("*.py")))
async def test_model_written_view_produces_expected_output(
    name, shop_template, tmp_path, home, model
):
    source = VIEWS_DIRECTORY / f"{name}.py"
    write_settings(home, mcp={"mail": MAIL} if "mcp(" in source.read_text() else {})
    model.otherwise = say("On it")
    async with ViewDriver.open(shutil.copytree(shop_template, tmp_path / "shop")) as viewer:
        viewer.default_answer = "once"
        assert await viewer.send(f"/view {source}") == ""
        for words, expected in EXPECTED_OUTPUTS[name].items():
            if words:
                await viewer.run_do(words)
            prompts = [request.prompts[-1] for request in model.requests]
            assert expected in "\n".join([viewer.text, *prompts]), words
            assert (viewer.frame.error, viewer.frame.notes) == ("", [])
