"""The core: workspaces, sessions, turns and permissions.

`workbench` and `session` are the composition roots: they construct the components and pass each one
a context and the collaborators that it needs. `handlers` holds one function for each request. The
import-linter contract in `pyproject.toml` lists the layers.
"""
