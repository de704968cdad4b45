"""The toolbar in a real browser. If SCREENSHOTS names a directory, screenshots are saved there."""

import asyncio
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from pliant.testing import call, fail, say
from tests.support import (
    PEERS,
    find_free_port,
    require_private_network,
    require_program,
    snapshot_directory,
)

TEST_DIRECTORY = Path(__file__).parent
MARKUP = "<img src=x onerror=\"document.title='run'\">"
RED, GRAY = "rgb(255, 0, 0)", "rgb(128, 128, 128)"
expect.set_options(timeout=60_000)


def build_edit_call(path, old, new):
    return call("edit", path=path, edits=[{"old_text": old, "new_text": new}])


class ToolbarDriver:
    def __init__(self, page):
        self.page, self.toolbar = page, page.locator("pliant-toolbar")

    def get_button(self, name):
        return self.toolbar.get_by_role("button", name=name, exact=True)

    async def pick_elements(self, *elements):
        for element in elements:
            box = await element.bounding_box()
            if element is not elements[-1]:
                await self.page.keyboard.down("Shift")
            await self.page.mouse.click(box["x"] + 10, box["y"] + box["height"] / 2)
            await self.page.keyboard.up("Shift")

    async def send_prompt(self, prompt):
        await self.page.keyboard.type(prompt)
        await self.page.keyboard.press("Enter")

    async def expect_text(self, text, screenshot_name=""):
        await expect(self.toolbar.locator(".panel")).to_contain_text(text)
        if screenshot_name and (directory := os.environ.get("SCREENSHOTS")):
            await self.page.screenshot(path=f"{directory}/{screenshot_name}.png")


@pytest.fixture
async def toolbar():
    require_private_network()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=require_program("chromium"))
        page = await browser.new_page(viewport={"width": 1000, "height": 640})
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield ToolbarDriver(page)
        await browser.close()
    assert errors == []


@pytest.fixture
def static_site(repo):
    shutil.copytree(TEST_DIRECTORY / "plain", repo, dirs_exist_ok=True)
    for file in repo.glob("*.*"):  # Old enough for the browser to cache it, as real files are.
        os.utime(file, (0, 10**9))
    handler = partial(SimpleHTTPRequestHandler, directory=repo)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
async def vite(repo):
    require_private_network()
    shutil.copytree(TEST_DIRECTORY / "monorepo", repo, dirs_exist_ok=True)
    (repo.parent / "node_modules").symlink_to(PEERS)
    port = find_free_port()
    command = [require_program("vite"), "--host", "127.0.0.1", "--port", str(port)]
    server = await asyncio.create_subprocess_exec(
        *command, cwd=repo / "apps/shop", stdout=asyncio.subprocess.PIPE
    )
    try:
        await server.stdout.readuntil(b"ready in")
        yield f"http://127.0.0.1:{port}/"
    finally:
        server.terminate()
        await server.wait()


def add_script_tag(page, site):
    page.write_text(f'{page.read_text()}<script src="{site.server.url}/toolbar.js"></script>\n')


async def test_toolbar_edits_vite_monorepo_app_without_reload(vite, site, toolbar, model, repo):
    page, file = toolbar.page, "packages/ui/Button.jsx"
    await page.goto(vite)
    basket = page.get_by_text("Add to basket")
    await basket.click()
    await page.add_script_tag(url=f"{site.server.url}/toolbar.js")  # As the bookmarklet does.
    await toolbar.get_button("Pliant").click()
    await toolbar.pick_elements(basket)
    model.script(build_edit_call(file, "navy", "red"), say("**`Button`** is red:\n```js\n<b>\n```"))
    await toolbar.send_prompt("make this red")
    await expect(basket).to_have_css("background-color", RED)
    await expect(basket).to_have_text("Add to basket (1)")  # No reload, and picking was no click.
    await expect(toolbar.toolbar.locator(".reply code")).to_have_text(["Button", "<b>"])
    await toolbar.get_button("Diff").click()
    await toolbar.expect_text('+  const style = { background: "red"', "vite-diff")
    await toolbar.get_button("Undo").click()
    await expect(basket).to_have_css("background-color", "rgb(0, 0, 128)")
    await toolbar.get_button("History").click()
    await toolbar.expect_text("undone", "vite-history")

    await toolbar.get_button("Pick another element").click()
    await toolbar.pick_elements(
        *map(page.get_by_text, ["Welcome", "Free delivery", "Open until six"])
    )
    model.script(say("Three frameworks."))
    await toolbar.send_prompt("what are these")
    await toolbar.expect_text("Done, with no change", "vite-several")
    top_candidates = [
        re.findall(r"best first:\n- ([^\s:]+)", request.prompts[-1])
        for request in model.requests[::2]
    ]
    names = ["App.jsx", "Offer.vue", "Hours.svelte"]
    assert top_candidates == [[file], [f"apps/shop/src/{name}" for name in names]]


async def test_toolbar_handles_approval_reload_abort_and_review_on_static_page(
    confirm_bash, static_site, serve, toolbar, model, repo
):
    page, site = toolbar.page, await serve()
    add_script_tag(repo / "index.html", site)
    await page.goto(static_site)
    notice, body = page.locator(".notice"), await page.inner_html("body")
    await toolbar.get_button("Pliant").click()
    await toolbar.pick_elements(notice, page.get_by_text("Older notices"))
    model.script(
        call("bash", command=f"echo {MARKUP!r}"), build_edit_call("style.css", "gray", "red")
    )
    model.script(say(f"Red now. {MARKUP}"))
    await toolbar.send_prompt("make this red")
    await toolbar.expect_text("onerror", "plain-approval")
    assert (await page.inner_html("body"), await page.title()) == (body, "Notices")
    await page.reload()
    await toolbar.get_button("Allow once").click()
    await expect(notice).to_have_css("color", RED)
    await toolbar.expect_text(MARKUP, "plain-applied")
    assert (await page.title(), await page.locator("img").count()) == ("Notices", 0)
    assert "best first:\n- index.html:6" in model.requests[0].prompts[0]

    before = snapshot_directory(repo)
    model.script(
        build_edit_call("style.css", "red", "green"), say("Going on").held(), fail(400, "No more")
    )
    await toolbar.toolbar.get_by_role("textbox").focus()
    await toolbar.send_prompt("now green")
    await toolbar.expect_text("Going on", "plain-working")
    await toolbar.get_button("Abort").click()
    await toolbar.expect_text("Aborted. Nothing was changed.")
    await toolbar.toolbar.get_by_role("textbox").focus()
    await toolbar.send_prompt("try again")
    await toolbar.expect_text("No more", "plain-failed")
    assert snapshot_directory(repo) == before

    (repo / "index.html").write_text((TEST_DIRECTORY / "plain/index.html").read_text())
    add_script_tag(repo / "index.html", await serve(review=True))
    await page.goto(f"{static_site}?again")
    await toolbar.get_button("Pick another element").click()
    await toolbar.pick_elements(notice)
    model.script(build_edit_call("style.css", "red", "gray"), say("Gray again."))
    await toolbar.send_prompt("back to gray")
    await toolbar.expect_text("Ready for review", "plain-review")
    await expect(notice).to_have_css("color", RED)
    await toolbar.get_button("Accept").click()
    await expect(notice).to_have_css("color", GRAY)
