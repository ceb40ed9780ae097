"""What each release offered, as recorded in tests/data/released.

An interface maps a subject, such as a command, to its words, such as its flags. A word that
starts with `!` is something that a caller must give. A later release may add words and drop those
demands, but not the other way round.
"""

import os

import pytest

from tests.support import DATA

RELEASED = DATA / "released"
releases = pytest.mark.parametrize("release", sorted(RELEASED.glob("*")), ids=lambda p: p.name)


def folder_to_record():
    name = os.environ.get("TEST_RECORD")
    if name:
        (RELEASED / name).mkdir(exist_ok=True)
    return name and RELEASED / name


def read(file):
    lines = (line.partition(":") for line in file.read_text().splitlines())
    return {subject: set(words.split()) for subject, _, words in lines}


def broken_promises(released, current):
    broken = [f"{subject} is gone" for subject in released.keys() - current.keys()]
    for subject in released.keys() & current.keys():
        then, now = released[subject], set(current[subject])
        broken += [f"{subject} lost {word}" for word in then - now if not word.startswith("!")]
        broken += [f"{subject} now needs {word[1:]}" for word in now - then if word.startswith("!")]
    return sorted(broken)


def keeps_promises(name, current):
    """Holds this version's interface to the one of that name in every release."""
    if folder := folder_to_record():
        lines = (
            " ".join([f"{subject}:", *sorted(current[subject])]) for subject in sorted(current)
        )
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")
    for release in RELEASED.glob("*"):
        assert broken_promises(read(release / f"{name}.txt"), current) == [], release.name
