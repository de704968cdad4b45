"""Every struct that is stored keeps its encoded field names, tags and array order."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
from msgspec import Struct, field

from tests.formats.schema import SchemaComparison, describe_type
from tests.formats.stored_types import STORED_TYPES

PINNED = json.loads((Path(__file__).parent / "v1/installation/schema.json").read_text())
PINNED_V2 = json.loads((Path(__file__).parent / "v2/schema.json").read_text())


def find_problems(stored_type, stored_structs, annotation):
    structs = {}
    current_type = describe_type(annotation, structs)
    return list(SchemaComparison(stored_structs, structs).find_problems(stored_type, current_type))


@pytest.mark.parametrize("name", PINNED["roots"])
def test_the_current_type_decodes_version_1(name):
    assert find_problems(PINNED["roots"][name], PINNED["structs"], STORED_TYPES[name]) == []


@pytest.mark.parametrize("name", STORED_TYPES)
def test_the_current_type_decodes_version_2(name):
    assert find_problems(PINNED_V2["roots"][name], PINNED_V2["structs"], STORED_TYPES[name]) == []


def generate_mutations(struct):
    """Yields incompatible variants of a struct's description."""
    fields = struct["fields"]
    for name in fields:
        renamed = {key + "_" * (key == name): value for key, value in fields.items()}
        yield struct | {"fields": renamed}
        yield struct | {"fields": {key: fields[key] for key in fields if key != name}}
    yield struct | {"fields": fields | {"added": {"type": "str", "required": True}}}
    yield struct | {"array_like": not struct["array_like"]}
    yield struct | {"tag": ["type", "another"]}
    if struct["array_like"]:
        yield struct | {"fields": dict(reversed(fields.items()))}


@pytest.mark.parametrize("name", PINNED["structs"])
def test_every_incompatible_mutation_is_detected(name):
    def is_compatible(mutant):
        comparison = SchemaComparison(PINNED["structs"], PINNED["structs"] | {name: mutant})
        return not any(
            any(comparison.find_problems(root, root)) for root in PINNED["roots"].values()
        )

    extended = deepcopy(PINNED["structs"][name])
    extended["fields"]["added"] = {"type": "str", "required": False, "default": ""}
    assert is_compatible(extended)
    assert not list(filter(is_compatible, generate_mutations(PINNED["structs"][name])))


def test_only_the_encoded_name_of_a_field_is_pinned():
    class Original(Struct):
        place: int = 1

    class Aliased(Struct):
        index: int = field(default=1, name="place")

    class Renamed(Struct):
        index: int = 1

    class ChangedDefault(Struct):
        place: int = 2

    class ChangedType(Struct):
        place: float = 1

    structs = {}
    stored_type = describe_type(Original, structs)
    assert not find_problems(stored_type, structs, Aliased)
    for incompatible in (Renamed, ChangedDefault, ChangedType):
        assert find_problems(stored_type, structs, incompatible)
