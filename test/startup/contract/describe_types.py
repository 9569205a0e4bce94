"""Prints the guest's contract types as JSON Schema, for the test that compares them with the client's schemas."""

import json
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from guest.contract import input as guest_input
from guest.contract import reports

SIMPLE = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}


def schema(hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        properties = {key: schema(value) for key, value in get_type_hints(hint).items()}
        return {"type": "object", "properties": properties, "required": sorted(hint.__required_keys__)}
    if origin in (Union, UnionType):
        return {"anyOf": [schema(each) for each in arguments]}
    if origin is Literal:
        return {"type": "string", "enum": arguments}
    if origin is list:
        return {"type": "array", "items": schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema(arguments[1])}
    return {} if hint is object else {"type": SIMPLE[hint]}


hints = {**vars(guest_input), **vars(reports)}
named = {name: hint for name, hint in hints.items() if is_typeddict(hint) or get_origin(hint) is Literal}
print(json.dumps({name: schema(hint) for name, hint in named.items()}))
