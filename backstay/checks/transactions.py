"""The order of PostgreSQL's transaction ids, which go round in a circle."""

TRANSACTION_IDS = 2**32


def is_later(transaction: str, other: str) -> bool:
    return 0 < (int(transaction) - int(other)) % TRANSACTION_IDS < TRANSACTION_IDS // 2
