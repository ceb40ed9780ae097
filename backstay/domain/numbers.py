"""Numbers as messages show them."""

from decimal import Decimal


def as_number(value: float) -> str:
    """To four digits or a whole number, with an exponent only for what no eye could count."""
    if not 1e-9 < abs(value) < 1e15:
        return f"{round(value, 9) + 0:.4g}"
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{Decimal(f'{value:.4g}'):f}"


def percent(part: float, whole: float) -> str:
    """Never rounds a share to 0% or 100%."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.01 or 99.99 < share < 100:
        return "under 0.01%" if share < 1 else "over 99.99%"
    return f"{share:,.2f}".rstrip("0").rstrip(".") + "%"
