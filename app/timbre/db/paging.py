"""Keyset pagination: the cost of a page does not depend on its offset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Select

from timbre.db.transactions import AnyRow, Transaction


@dataclass(frozen=True)
class Page[T]:
    items: Sequence[T]
    next_cursor: str | None  # the `after` parameter of the next page


def fetch_page[T](
    transaction: Transaction,
    query: Select[*tuple[Any, ...]],
    key_column: Column[Any],
    after: str | int | None,
    limit: int,
    convert_row: Callable[[AnyRow], T],
    *,
    descending: bool = False,
) -> Page[T]:
    """`key_column` must be unique among the rows of `query`."""
    if after is not None:
        query = query.where(key_column < after if descending else key_column > after)
    query = query.order_by(key_column.desc() if descending else key_column).limit(limit + 1)
    rows = transaction.connection.execute(query).all()
    next_cursor = str(rows[limit - 1]._mapping[key_column]) if len(rows) > limit else None
    return Page([convert_row(row) for row in rows[:limit]], next_cursor)
