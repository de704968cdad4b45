"""Identifies a workspace's directory across moves, so that its stored data follows it."""
