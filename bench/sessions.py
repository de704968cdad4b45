"""Listing and searching 1,000 sessions of 40 messages each."""

import asyncio

from fixtures import create_history, create_temporary_root
from measure import Samples, print_result

import pliant

SESSIONS, MESSAGES, ROUNDS = 1000, 40, 9
QUERIES = {
    "list the latest": "",
    "search for a word that is in every reply": "parser",
    "search for one letter": "s",
    "search for three words": "what step 17",
    "search for a word that none has": "absent",
}


async def main():
    with create_temporary_root() as directory:
        (workspace := directory / "work").mkdir()
        await create_history(workspace, MESSAGES, copies=SESSIONS)
        async with pliant.connect(workspace) as workbench:
            for label, query in QUERIES.items():
                samples = Samples()
                for _ in range(ROUNDS):
                    with samples.time_block():
                        sessions = await workbench.sessions(query)
                assert bool(sessions) == (query != "absent")
                print_result(f"{SESSIONS:,} sessions: {label}", samples.median, target=100)


if __name__ == "__main__":
    asyncio.run(main())
