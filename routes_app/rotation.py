"""Replacing the secret and re-encrypting everything, while Relay serves."""

import time

from django.apps import apps
from django.conf import settings
from django.db import connection, models, transaction
from psycopg import sql

from routes_app import keyring
from routes_app.fields import SealedBytesField, SealedField
from routes_app.models import EncryptionKey

# Every process must hold the new key before any process writes with it.
_NOTICE_S = 3
_ROWS_A_STEP = 1000
_BYTES_A_STEP = 32 * 2**20

_NEXT_ROWS = sql.SQL("""
    SELECT {pk}, {column} FROM (
        SELECT *, sum(length({column})) OVER (ORDER BY {pk}) - length({column}) AS bytes_before
        FROM (
            SELECT {pk}, {column} FROM {table}
            WHERE {after} AND substring({column} FOR {prefix_bytes}) <> %s
            ORDER BY {pk} LIMIT {rows}
        ) AS stale
    ) AS counted
    WHERE bytes_before < {bytes} ORDER BY {pk}
""")
# A value that changed since it was read was written with the new key already.
_REPLACE = sql.SQL("UPDATE {table} SET {column} = %s WHERE ({pk}) = ({row}) AND {column} = %s")


def rotate_secret() -> int:
    """Returns how many values were re-encrypted. Safe to interrupt and to run again."""
    keyring.load()
    in_file = not settings.RELAY_SECRETS
    if in_file:
        keyring.write_secrets([keyring.new_secret(), *keyring.read_secrets()])
    _rewrap_keys()
    if in_file:
        keyring.write_secrets(keyring.read_secrets()[:1])
    keyring.load()
    time.sleep(_NOTICE_S + 1)
    return sum(
        _reseal(model, field.column)
        for model in apps.get_models()
        for field in model._meta.fields
        if isinstance(field, SealedField | SealedBytesField) and field.column
    )


@transaction.atomic
def _rewrap_keys() -> None:
    # Old keys are kept: a process that was cut off meanwhile may still write with one.
    for key in EncryptionKey.objects.select_for_update():
        key.wrapped = keyring.wrap(keyring.unwrap(key))
        key.save()
    keyring.new_key("data", used_in_s=_NOTICE_S).save()


def _reseal(model: type[models.Model], column: str) -> int:
    pk = [sql.Identifier(str(field.column)) for field in model._meta.pk_fields]
    names: dict[str, sql.Composable] = {
        "table": sql.Identifier(model._meta.db_table),
        "column": sql.Identifier(column),
        "pk": sql.SQL(", ").join(pk),
        "row": sql.SQL(", ").join([sql.Placeholder()] * len(pk)),
    }
    sizes = {"prefix_bytes": keyring.PREFIX_BYTES, "rows": _ROWS_A_STEP, "bytes": _BYTES_A_STEP}
    count, last = 0, list[object]()
    while True:
        after = sql.SQL("({pk}) > ({row})" if last else "true").format(**names)
        with connection.cursor() as cursor:
            query = _NEXT_ROWS.format(after=after, **names, **sizes).as_string()
            cursor.execute(query, [*last, keyring.current_prefix()])
            rows = cursor.fetchall()
            if not rows:
                return count
            with transaction.atomic():
                cursor.executemany(
                    _REPLACE.format(**names).as_string(),
                    [(keyring.seal(keyring.unseal(old)), *key, old) for *key, old in rows],
                )
        count, last = count + len(rows), list(rows[-1][:-1])
