"""Clients for subscription providers, whose tokens come from an OAuth sign-in and expire."""
