"""Recognizes secret values and locates them in text.

The entry point is `core.services.secret_masker.SecretMasker`.
"""
