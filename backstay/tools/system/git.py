"""The commits of a local git repository."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

from backstay.domain.errors import UnavailableError
from backstay.domain.origin import Clue, ClueKind

_MOST_COMMITS, _MOST_FILES, _MOST_CHARACTERS, _DIFF_LINES = 200, 5, 350, 60


def commits_between(repository: Path, start: datetime, end: datetime) -> list[Clue]:
    """By the time at which each was committed, which a rebase or a merge brings up to date."""
    layout = "--format=%x00%h%x01%ct%x01%an%x01%B%x01"
    log = _log(repository, start, end, f"--max-count={_MOST_COMMITS}", "--name-only", layout)
    clues = []
    for commit in log.split("\0")[1:]:
        name, seconds, author, rest = commit.split("\1", 3)
        message, _, changed = rest.rpartition("\1")
        text = " ".join(message.split())[:_MOST_CHARACTERS]
        if files := list(filter(None, changed.splitlines()))[:_MOST_FILES]:
            text += f" (changes {', '.join(files)})"
        at = datetime.fromtimestamp(int(seconds), UTC)
        clues.append(Clue(ClueKind.COMMIT, f"{name} by {author}: {text}", at, author))
    return clues


def diff_between(repository: Path, start: datetime, end: datetime, file: str) -> str | None:
    """Of the latest commit to a file whose path ends like this."""
    options = (
        "--max-count=1",
        "--patch",
        "--no-ext-diff",
        "--no-textconv",
        "--no-color",
        "--format=",
    )
    log = _log(repository, start, end, *options, "--", f":(glob)**/{file}")
    lines = log.partition("\n@@")[2].splitlines()[1:]
    return "\n".join(lines[:_DIFF_LINES]) or None


def _log(repository: Path, start: datetime, end: datetime, *options: str) -> str:
    span = f"--since={start:%Y-%m-%d %H:%M:%S %z}", f"--until={end:%Y-%m-%d %H:%M:%S %z}"
    command = ["git", "-C", str(repository), "log", "--no-show-signature", *span, *options]
    try:
        done = subprocess.run(command, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
        raise UnavailableError(
            f"The commits in {repository} could not be read: {str(said).splitlines()[0]}. Set "
            "repository to a git clone that Backstay's user may read."
        ) from error
    return done.stdout.decode(errors="replace")
