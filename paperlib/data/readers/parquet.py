"""Hugging Face's parquet files: a column of encoded pictures, and one of classes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from paperlib.data.arrays import FileArray, NotImagesError, as_labels
from paperlib.data.files import Source, check_size
from paperlib.data.readers.pictures import decode

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


def _column(table: "ParquetFile", *names: str) -> str | None:
    """The first of `names` that the table has."""
    return next((name for name in names if name in table.schema_arrow.names), None)


def _pictures(table: "ParquetFile", column: str, source: Source) -> Iterator[tuple[str, bytes]]:
    """Each row's origin, for messages, and its encoded picture. Few are in memory at a time."""
    batches = table.iter_batches(16, columns=[column])
    cells = (cell for batch in batches for cell in batch[0].to_pylist())
    for row, cell in enumerate(cells, start=1):
        origin = f"row {row} of {source}"
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not isinstance(content, bytes):
            raise NotImagesError(f"There is no encoded picture in {origin}. Embed it.")
        yield origin, content


def read_parquet(source: Source, side: int | None) -> list[FileArray]:
    """The file's images, stretched to `side` if that is given, and its labels if it has any."""
    import pyarrow.parquet

    with source.opened() as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            count = table.metadata.num_rows
            image_column = _column(table, "image", "img")
            label_column = _column(table, "label", "fine_label", "labels")
            if not (image_column and count):
                raise NotImagesError(
                    f"{source} needs rows with encoded pictures in 'image', and their classes in "
                    "'label'."
                )
            for group in range(table.num_row_groups):
                check_size(table.metadata.row_group(group).total_byte_size, source)
            pictures = _pictures(table, image_column, source)
            arrays = [FileArray(source, *decode(pictures, count, side))]
            if label_column:
                labels = table.read([label_column])[0]
                if labels.null_count < count:
                    arrays.append(as_labels(np.array(labels.to_pylist()), source))
        except pyarrow.ArrowInvalid as error:
            raise OSError(error) from error  # `opened` reports it as damage
    return arrays
