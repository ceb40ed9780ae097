"""pyiceberg 0.12 turns a null list or map of structs into an empty one, reading and writing.

A quarantine rewrites whole files, so that would alter the rows which stay. It builds its visitor by
name and takes no other, so importing this module puts a corrected one in its place.
"""

import numpy as np
import pyarrow as pa
from pyiceberg.io import pyarrow as projection
from pyiceberg.types import ListType, MapType


class _KeepingNulls(projection.ArrowProjectionVisitor):
    def list(self, list_type: ListType, list_array: pa.Array, value_array: pa.Array) -> pa.Array:
        return _null_where(list_array, super().list(list_type, list_array, value_array))

    def map(
        self, map_type: MapType, map_array: pa.Array, key_result: pa.Array, value_result: pa.Array
    ) -> pa.Array:
        return _null_where(map_array, super().map(map_type, map_array, key_result, value_result))


def _null_where(original: pa.Array, result: pa.Array) -> pa.Array:
    if result is None or result.null_count == original.null_count:
        return result
    is_null = original.is_null().to_numpy(zero_copy_only=False)
    return result.take(pa.array(np.arange(len(result)), mask=is_null))


projection.ArrowProjectionVisitor = _KeepingNulls  # type: ignore[misc]
