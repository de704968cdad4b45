"""Support for the browser toolbar: locates an element's source files and records its edits."""
