"""Contracts, written briefly."""

import textwrap
from pathlib import Path

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: {name}\nversion: 1.0.0\n"


def text_of(columns, *, name="orders", table="t", on_table="", rest=""):
    """`columns` is the inside of a YAML list. The first one stands on line 8."""
    lines = [f"schema:\n  - name: {table}\n    properties:"]
    lines += [f"      - {column}" for column in columns]
    lines += [textwrap.indent(on_table, "    "), rest]
    return HEAD.format(name=name) + "\n".join(lines) + "\n"


def write(name, text):
    Path("contracts", name).parent.mkdir(parents=True, exist_ok=True)
    Path("contracts", name).write_text(text)


def contract(*columns, name="orders", **parts):
    write(f"{name}.yaml", text_of(columns, name=name, **parts))


def custom(**values):
    entries = ", ".join(f"{{property: {key}, value: {value}}}" for key, value in values.items())
    return f"customProperties: [{entries}]"
