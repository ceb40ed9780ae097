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


def lookalike_in(text: str) -> str | None:
    """Names the first look-alike and its remedy, to follow words such as `line 3 has`."""
    if not (found := LOOKALIKE.search(text)):
        return None
    # The character itself would look innocent, so it is named: `a no-break space (U+00A0)`.
    name = unicodedata.name(found[0]).lower()
    if "quotation" in name:
        name = "curly quote"
    remedy = next(fix for group, fix in _REMEDIES.items() if re.match(f"[{group}]", found[0]))
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(found[0]):04X}); {remedy}"
