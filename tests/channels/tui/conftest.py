import pytest

from tests.support.terminal import BlockingTerminal


@pytest.fixture
def launch(repo, model, tmp_path):
    """A function that starts `pliant` and, with `ready`, waits until the app has started."""
    screens = []

    def start_pliant(*arguments, ready=True, env=None, **terminal_options):
        screen = BlockingTerminal(**terminal_options)
        screen.start_pliant(*arguments, cwd=repo, env={"HOME": str(tmp_path)} | (env or {}))
        screens.append(screen)
        if ready:
            screen.wait_for_text(" · compatible/scripted")
        return screen

    yield start_pliant
    for screen in screens:
        screen.process.terminate()
        screen.wait_for_exit()
        screen.close()


@pytest.fixture
def screen(launch):
    return launch()
