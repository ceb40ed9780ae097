"""The files that users write."""

from pathlib import Path

from backstay.domain.errors import InputError

MAX_FILE_BYTES = 1_000_000


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Raises InputError if it cannot be read. It may be a pipe, so its size is not asked for."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text.encode()) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    return text
