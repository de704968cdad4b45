"""The native engine is tested with the providers' scripted model, in each API format."""

from tests.providers.conftest import model, short_retry_delays, wire, workspace  # noqa: F401
