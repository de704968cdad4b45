"""Decides whether an action may run, asks for approvals and stores them."""
