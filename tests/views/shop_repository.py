"""Builds a sample repository with history and the kinds of data that views display."""

import json
import random
import sqlite3
import time
from contextlib import closing

from tests.support import run_git, write_files

AUTHORS = ["Ada", "Brook", "Chen"]
CODE = {
    "shop/cart.py": '''\
"""The cart."""
import json
from shop import prices


class Cart:
    def __init__(self):
        self.items = []

    def add(self, name, amount=1):
        """Adds an item."""
        # TODO: merge items of one name
        self.items.append((name, amount))

    def total(self):
        return sum(prices.of(name) * amount for name, amount in self.items)

    def dump(self):
        return json.dumps(self.items)
''',
    "shop/prices.py": 'PRICES = {"tea": 3, "mug": 9}\n\n\ndef of(name):\n'
    "    return PRICES[name]  # FIXME: unknown names crash\n",
    "shop/__init__.py": "",
    "web/app.js": "// TODO: show errors\nexport const total = (items) => items.length;\n",
    "tests/test_cart.py": "import unittest\nfrom shop.cart import Cart\n\n\n"
    "class CartTest(unittest.TestCase):\n    def test_empty(self):\n"
    "        self.assertEqual(Cart().total(), 0)\n\n    def test_tea(self):\n"
    '        cart = Cart()\n        cart.add("tea", 2)\n'
    "        self.assertEqual(cart.total(), 7)\n",
}
DOCUMENTS = {
    "README.md": "# Shop\n\nSee [setup](docs/setup.md) and [the API](docs/api.md).\n",
    "docs/setup.md": "# Setup\n\nRun `make install`.\n\n"
    "## Database\n\nSee [the readme](../README.md).\n",
    "docs/deploy.md": "# Deploy\n\nRun `make deploy`. See [rollback](rollback.md).\n",
    "TASKS.md": "# Tasks\n\n## Now\n- [x] Add a cart\n- [ ] Take payments\n\n"
    "## Later\n- [ ] Coupons\n",
    "Makefile": "install: ## Install packages\n\t@echo installed\ntest: ## Run the tests\n"
    "\t@echo tested\ndeploy: test ## Ship it\n\t@echo shipped\n",
    "package.json": json.dumps(
        {
            "scripts": {"build": "echo built", "lint": "echo linted"},
            "dependencies": {"react": "^18.2.0", "left-pad": "1.3.0"},
            "devDependencies": {"vite": "~5.0.1"},
        }
    ),
    "config/dev.toml": '[server]\nport = 8000\ndebug = true\n[db]\npool = 2\nname = "shop"\n',
    "config/prod.toml": '[server]\nport = 80\n[db]\npool = 20\nname = "shop"\ntls = true\n',
    "locales/en.json": '{"cart": "Cart", "pay": "Pay", "bye": "Goodbye", "help": "Help"}',
    "locales/de.json": '{"cart": "Warenkorb", "pay": "Bezahlen", "bye": "Tschüss"}',
    "locales/ja.json": '{"cart": "カート"}',
    "reports/junit.xml": '<testsuites><testsuite name="shop">'
    '<testcase classname="cart" name="test_empty" time="0.01"/>'
    '<testcase classname="cart" name="test_tea" time="1.5">'
    '<failure message="6 != 7">AssertionError: 6 != 7</failure></testcase>'
    '<testcase classname="pay" name="test_card" time="0"><skipped/></testcase>'
    "</testsuite></testsuites>",
    "reports/lcov.info": "SF:shop/cart.py\nDA:7,1\nDA:13,1\nDA:16,1\nDA:19,0\nLF:4\nLH:3\n"
    "end_of_record\nSF:shop/prices.py\nDA:1,1\nDA:5,0\nLF:2\nLH:1\nend_of_record\n",
}


def _generate_data(rng):
    choose, days = rng.choice, [f"2026-03-{day:02}" for day in range(1, 15)]
    paths, regions = ["/", "/cart", "/pay", "/api/items"], ["North", "South", "West"]
    sales = [
        f"{day},{choose(regions)},{choose(['tea', 'mug', 'pot'])},"
        f"{rng.randint(1, 9)},{choose([3.5, 9])}"
        for day in days * 3
    ]
    access = [
        f'192.0.2.{rng.randint(1, 6)} - - [01/Mar/2026:{n // 10:02}:00:00 +0000] "GET'
        f' {choose(paths)} HTTP/1.1" {choose([200] * 6 + [404, 500])} {rng.randint(90, 900)}'
        for n in range(120)
    ]
    events = [
        {
            "ts": f"2026-03-01T10:{n:02}:00Z",
            "level": choose(["info", "info", "warn", "error"]),
            "service": choose(["web", "pay"]),
            "msg": choose(["served", "card declined", "slow query"]),
            "ms": rng.randint(5, 900),
        }
        for n in range(60)
    ]
    return {
        "data/sales.csv": "\n".join(["date,region,product,units,price", *sales, ""]),
        "logs/access.log": "\n".join([*access, ""]),
        "logs/app.jsonl": "".join(json.dumps(event) + "\n" for event in events),
    }


def create_shop_repository(directory):
    write_files(directory, {".gitignore": "__pycache__/\n"})
    run_git(directory, "init", "-qb", "main")
    for number, (name, text) in enumerate(
        (DOCUMENTS | _generate_data(random.Random(1)) | CODE).items()
    ):
        write_files(directory, {name: text})
        run_git(directory, "add", ".")
        author, timestamp = AUTHORS[number % 5 % 3], int(time.time()) - (25 - number) * 86400
        identity = [f"--author={author} <{author.lower()}@example.invalid>", f"--date={timestamp}"]
        run_git(
            directory,
            "commit",
            "-qm",
            f"{['feat', 'fix', 'docs'][number % 3]}: add {name}",
            *identity,
        )
        if number in (8, 16):
            run_git(directory, "tag", f"v0.{number // 8}.0")
            run_git(directory, "branch", f"merged-{number}")
    with closing(sqlite3.connect(directory / "data/shop.db")) as database:
        database.executescript(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);"
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INTEGER, total REAL);"
            "INSERT INTO users VALUES (1, 'Ada'), (2, 'Brook');"
            "INSERT INTO orders VALUES (1, 1, 9.5), (2, 1, 3), (3, 2, 12);"
        )
    run_git(directory, "switch", "-qc", "coupons")
    write_files(directory, {"shop/coupons.py": "CODES = {}\n"})
    run_git(directory, "add", "shop")
    run_git(directory, "commit", "-qm", "feat: start coupons")
    run_git(directory, "switch", "-q", "main")
    write_files(directory, {"web/app.js": CODE["web/app.js"] + "// An experiment.\n"})
    run_git(directory, "stash", "push", "-qm", "experiment")
    write_files(directory, {"shop/prices.py": CODE["shop/prices.py"].replace("9", "12")})
    write_files(directory, {"README.md": DOCUMENTS["README.md"] + "\nMore soon.\n"})
    run_git(directory, "add", "README.md")
    return directory
