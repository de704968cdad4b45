"""Raw terminal input and output.

These modules load before the first key is echoed, so they use only the standard library.
"""
