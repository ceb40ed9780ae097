"""Characters that a word processor, a chat or a web page puts in place of plain ones."""

import re
import unicodedata

# Each group of look-alikes, with what to do about one.
_REMEDIES = {
    "\u00a0\u2000-\u200a\u202f\u205f\u3000": "type a plain space in its place",
    "\u00ad\u200b\u200e\u200f\u2028\u2029\u2060\ufeff": "delete it",
    "\u2018-\u201b": "type a straight ' in its place",
    "\u201c-\u201f": 'type a straight " in its place',
    "\u2010-\u2015\u2212": "type a plain - in its place",
}
LOOKALIKE = re.compile(f"[{''.join(_REMEDIES)}]")


def name_of(character: str) -> str:
    """Such as `a no-break space (U+00A0)`. The character itself would look innocent."""
    name = unicodedata.name(character).lower()
    if "quotation" in name:
        name = "curly quote"
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X})"


def remedy_for(character: str) -> str:
    return next(text for group, text in _REMEDIES.items() if re.match(f"[{group}]", character))


def lookalike_in(text: str) -> str | None:
    """The first one and its remedy, to follow words such as `line 3 has`."""
    found = LOOKALIKE.search(text)
    return f"{name_of(found[0])}; {remedy_for(found[0])}" if found else None
