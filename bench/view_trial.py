"""Dry-runs a directory of views on a sample repository, and prints the model's reports.

Usage: .venv/bin/python bench/view_trial.py [DIRECTORY]
"""

import asyncio
import os
import re
import sys
from pathlib import Path

from fixtures import create_temporary_root

from pliant.protocol.errors import PliantError
from tests.support import ROOT
from tests.views.driver import MAIL, ViewDriver, write_settings
from tests.views.shop_repository import create_shop_repository


async def main(directory):
    files, clean_count = sorted(directory.glob("*.py")), 0
    with create_temporary_root() as root:
        home = Path(os.environ["PLIANT_HOME"])
        home.mkdir()
        write_settings(home, mcp={"mail": MAIL})
        async with ViewDriver.open(create_shop_repository(root / "shop")) as viewer:
            viewer.default_answer = "once"
            for file in files:
                try:
                    report = await viewer.mount(file.read_text(), file.stem)
                    clean_count += not re.search(r"^(== )?Warning[:.] ", report, re.MULTILINE)
                except PliantError as error:
                    report = f"FAILED: {error}"
                print(f"\n===== {file.name}\n{report}")
    print(f"\n{clean_count} of {len(files)} mounted, and passed the dry run with no warning.")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "tests/views/model_written"))
