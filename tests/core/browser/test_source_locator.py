"""`FindSource` ranks the source files of a page element."""

import pytest

from pliant.core.browser import source_locator
from pliant.protocol.requests.serving import FindSource
from tests.support import write_files

CARD = (
    'export function Card() {\n  return <button className="buy">Add to\n    basket</button>;\n}\n'
)
FILES = {
    "package.json": '{"workspaces": ["sites/*"]}',
    "apps/shop/package.json": "{}",
    "apps/shop/index.html": "<title>Shop</title>",
    "apps/shop/src/App.jsx": "export default function App() {\n  return <h1>Welcome</h1>;\n}\n",
    "apps/admin/package.json": "{}",
    "apps/admin/index.html": "<title>Admin</title>",
    "apps/admin/src/App.jsx": "export default function App() {\n  return <h1>Welcome</h1>;\n}\n",
    "packages/ui/package.json": "{}",
    "packages/ui/Card.jsx": CARD,
    "packages/ui/Card.test.jsx": CARD,
    "packages/ui/dist/Card.js": CARD,
    "packages/ui/card.css": "\n.buy { color: blue }\n",
    "packages/ui/Badge.module.css": ".ribbon { color: red }\n",
    "sites/blog/package.json": "{}",
    "sites/blog/src/Post.vue": "\ufeff<template>\r\n<p id='lede'>It&apos;s here</p>\r\n</template>",
    "old/blog/package.json": "{}",
    "old/blog/src/Post.vue": "<template>\n<p id='lede'>It&apos;s here</p>\n</template>",
}


@pytest.mark.parametrize(
    ("content", "expected_location"),
    [
        ('<button class="buy">Add to basket</button>', "packages/ui/Card.jsx:2"),
        (
            "<i></i>\n  in Card (at http://localhost:5173/@fs{}/packages/ui/Card.jsx)",
            "packages/ui/Card.jsx:1",
        ),
        ("<i></i>\n  in X (at /srv/app/packages/ui/Card.jsx:3:9)", "packages/ui/Card.jsx:3"),
        (
            "<h1>Welcome</h1>\n  in App (at /src/App.jsx)\nPage: http://localhost/ Shop",
            "apps/shop/src/App.jsx:2",
        ),
        (
            "<h1>Welcome</h1>\n  in App (at /src/App.jsx)\nPage: http://localhost/ Admin",
            "apps/admin/src/App.jsx:2",
        ),
        ('<p id="lede">It\'s here</p>', "sites/blog/src/Post.vue:2"),
        ('<span class="_ribbon_1x2yz_1"></span>', "packages/ui/Badge.module.css:1"),
        ("<i></i>\n  in X at ui/Card.jsx:3:9", "packages/ui/Card.jsx:3"),
        ("Add to basket", "packages/ui/Card.jsx:2"),
    ],
)
async def test_source_file_ranks_first_in_monorepo(
    repo, chat, content, expected_location, monkeypatch
):
    write_files(repo, FILES)
    request = FindSource(chat.id, content.format(repo))
    candidates = await chat.connection.request(request)
    assert f"{candidates[0].path}:{candidates[0].line}" == expected_location
    assert not [candidate for candidate in candidates if "dist/" in candidate.path]
    monkeypatch.setattr(source_locator, "SEARCH_THRESHOLD_FILES", 0)
    assert await chat.connection.request(request) == candidates


@pytest.mark.parametrize("ripgrep", [True, False])
async def test_large_tree_reads_only_candidate_files(repo, chat, monkeypatch, ripgrep):
    others = {
        f"src/Other{n}.jsx": "<p>Add a buyer</p>"
        for n in range(source_locator.SEARCH_THRESHOLD_FILES)
    }
    write_files(repo, others | {"src/Card.jsx": CARD, "src/Fee.vue": "<b>£5 — für\r\ndich</b>"})
    read, read_names = source_locator._read_source_file, []
    monkeypatch.setattr(
        source_locator, "_read_source_file", lambda file: read_names.append(file.name) or read(file)
    )
    if not ripgrep:
        monkeypatch.setattr("shutil.which", lambda name: None)
    content = '<button class="buy w-1/2 [&>b]:p-2">Add to basket<b>£5 — für dich</b></button>'
    candidates = await chat.connection.request(FindSource(chat.id, content))
    assert [candidate.path for candidate in candidates] == ["src/Card.jsx", "src/Fee.vue"]
    assert "Card.jsx" in read_names
    assert not [name for name in read_names if name.startswith("Other")]


async def test_candidates_are_limited_to_search_directory(repo, chat):
    write_files(repo, FILES | {"../secret.jsx": "<h1>Welcome</h1>"})
    (repo / "apps/admin/link.jsx").symlink_to(repo.parent / "secret.jsx")
    content = f"<h1>Welcome</h1>\n  at ../secret.jsx\n  at {repo.parent}/secret.jsx"
    candidates = await chat.connection.request(FindSource(chat.id, content, "apps/admin"))
    assert [candidate.path for candidate in candidates] == ["apps/admin/src/App.jsx"]
