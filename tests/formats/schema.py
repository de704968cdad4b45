"""Describes how a type is encoded, and finds the changes that would misread stored data."""

import msgspec
from msgspec import inspect


def describe_type(annotation, structs):
    """Returns the encoding of `annotation` as JSON data, and adds its structs to `structs`."""
    return _describe_node(inspect.type_info(annotation), structs)


def _describe_node(node, structs):
    match node:
        case inspect.Metadata():
            return _describe_node(node.type, structs)
        case inspect.UnionType():
            return {"union": [_describe_node(member, structs) for member in node.types]}
        case inspect.LiteralType():
            return {"literal": list(node.values)}
        case inspect.CollectionType():
            return {"array": [_describe_node(node.item_type, structs)]}
        case inspect.TupleType():
            return {"tuple": [_describe_node(item, structs) for item in node.item_types]}
        case inspect.DictType():
            return {"object": [_describe_node(node.value_type, structs)]}
        case inspect.StructType():
            name = f"{node.cls.__module__}.{node.cls.__name__}"
            if name not in structs:
                tag = node.tag and [node.tag_field, node.tag]
                structs[name] = {"tag": tag, "array_like": node.array_like}
                structs[name]["fields"] = {
                    field.encode_name: _describe_field(field, structs) for field in node.fields
                }
            return {"struct": name}
    return type(node).__name__.removesuffix("Type").lower()


def _describe_field(field, structs):
    description = {"type": _describe_node(field.type, structs), "required": field.required}
    if field.default is not msgspec.NODEFAULT and not isinstance(field.default, msgspec.Struct):
        description["default"] = field.default
    return description


class SchemaComparison:
    """Matches structs by position and tag, so a class or an attribute can be renamed freely."""

    def __init__(self, stored_structs, current_structs):
        self._stored_structs, self._current_structs = stored_structs, current_structs
        self._visited = set()

    def find_problems(self, stored, current):
        """Yields each reason why data encoded as `stored` would not decode whole as `current`."""
        if current == "any":
            return
        candidates = _list_members(current)
        for member in _list_members(stored):
            kind = _get_kind(member, self._stored_structs)
            matches = [
                candidate
                for candidate in candidates
                if _get_kind(candidate, self._current_structs) == kind
            ]
            if matches:
                yield from self._compare_members(member, matches[0])
            elif not (kind == "literal" and "str" in candidates):
                yield f"{member} is no longer accepted"

    def _compare_members(self, stored, current):
        match stored, current:
            case {"struct": stored_name}, {"struct": current_name}:
                if (stored_name, current_name) not in self._visited:
                    self._visited.add((stored_name, current_name))
                    problems = self._compare_structs(
                        self._stored_structs[stored_name], self._current_structs[current_name]
                    )
                    yield from (f"{stored_name}: {problem}" for problem in problems)
            case {"literal": stored_values}, {"literal": current_values}:
                removed = [value for value in stored_values if value not in current_values]
                yield from (f"the value {value!r} was removed" for value in removed)
            case dict(), dict():
                [stored_items], [current_items] = stored.values(), current.values()
                if len(stored_items) != len(current_items):
                    yield "the length of a tuple changed"
                for pair in zip(stored_items, current_items, strict=False):
                    yield from self.find_problems(*pair)

    def _compare_structs(self, stored, current):
        stored_names, current_names = list(stored["fields"]), list(current["fields"])
        if stored["array_like"] and current_names[: len(stored_names)] != stored_names:
            yield f"the array order changed from {stored_names} to {current_names}"
        for name, field in current["fields"].items():
            if field["required"] and not stored["fields"].get(name, {}).get("required"):
                yield f"the field {name} needs a default"
        for name, stored_field in stored["fields"].items():
            if not (field := current["fields"].get(name)):
                yield f"the field {name} was renamed or removed"
                continue
            # A value that equals the default is often omitted, so the default is part of the data.
            if name != "version" and stored_field.get("default") not in (
                None,
                field.get("default"),
            ):
                yield f"the default of {name} changed"
            yield from self.find_problems(stored_field["type"], field["type"])


def _list_members(description):
    return (
        description.get("union", [description]) if isinstance(description, dict) else [description]
    )


def _get_kind(description, structs):
    if isinstance(description, str):
        return description
    if name := description.get("struct"):
        return structs[name]["tag"], structs[name]["array_like"]
    return next(iter(description))
