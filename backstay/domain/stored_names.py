"""A field may be renamed in the code, but the store keeps the name under which it was written."""


def stored_as(name: str) -> dict[str, str]:
    """A dataclass field's metadata, from which pydantic takes the key in a JSON document."""
    return {"alias": name}
