"""The guest: runs a view's code in a sandboxed process that has only the standard library.

The host trusts none of its output. The guest receives these modules through stdin, so it works even
where the sandbox hides Pliant's own files.
"""

# In load order: each imports only those before it.
MODULES = (
    "runtime",
    "state",
    "fingerprint",
    "argument_aliases",
    "sources",
    "effects",
    "number_parsing",
    "value_formats",
    "nodes",
    "display",
    "controls",
    "table_data",
    "tables",
    "loader",
    "view_runner",
    "main",
)
