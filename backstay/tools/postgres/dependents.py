"""What stands between a retyped column and its old type."""

from collections.abc import Mapping

import psycopg
from psycopg import sql

from backstay.domain.errors import RefusedError
from backstay.domain.evidence import Dependents, DependentView
from backstay.domain.schema import Column, Relation
from backstay.tools.documents import from_json
from backstay.tools.postgres.rows import type_sql
from backstay.tools.postgres.source import Source, explain, read_sql


def read_dependents(source: Source, table: Relation, targets: Mapping[Column, str]) -> Dependents:
    """`targets` gives each live column the type that it would return to."""
    parameters = {"table": table.oid, "columns": [column.number for column in targets]}
    with source.reading() as connection:
        views = connection.execute(read_sql("dependent_views"), parameters).fetchall()
        in_the_way = connection.execute(
            read_sql("obstacles"), {**parameters, "views": [oid for oid, _ in views]}
        )
        obstacles = [description for (description,) in in_the_way]
        for column, target in targets.items():
            try:
                with connection.transaction():
                    cast = sql.SQL("SELECT CAST(CAST(NULL AS {}) AS {}) WHERE false")
                    connection.execute(cast.format(type_sql(column.type), type_sql(target)))
            except psycopg.ProgrammingError as error:
                obstacles.append(explain(error))
            except RefusedError as error:
                obstacles.append(str(error))
    return Dependents(
        tuple(from_json(DependentView, document) for _, document in views), tuple(obstacles)
    )
