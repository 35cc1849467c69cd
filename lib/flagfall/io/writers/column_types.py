"""Fit a table's column types to what an output format can hold."""

import pyarrow as pa

from flagfall.errors import UserError


def without_dictionaries(schema: pa.Schema) -> pa.Schema:
    """`schema` with each dictionary type replaced by the type of its values."""
    fields = []
    for field in schema:
        if pa.types.is_dictionary(field.type):
            field = field.with_type(field.type.value_type)
        fields.append(field)
    return pa.schema(fields)


def require_flat_columns(schema: pa.Schema, format_name: str) -> None:
    """Raise a `UserError` if `schema` has a nested or extension type, which `format_name` cannot hold."""
    for field in schema:
        if pa.types.is_nested(field.type) or isinstance(field.type, pa.BaseExtensionType):
            raise UserError(
                f"Column {field.name!r} holds {field.type}, which {format_name} cannot. "
                "Write a .parquet file, or leave the column out."
            )
