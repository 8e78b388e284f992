"""Arrow IPC files and streams, which Feather files also are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from bigreg.sources.columns import declared_levels
from bigreg.sources.files.formats import Piece, cut
from bigreg.sources.files.listing import File
from bigreg.sources.files.options import ReadOptions
from bigreg.sources.files.typed import TypedReader
from bigreg.storage.ranges import Range

_LONG_BATCH = 64 << 20  # Bytes.


class IpcReader(TypedReader):
    """An Arrow file or stream, read a record batch of the needed columns at a time."""

    format = "arrow"

    def __init__(self, file: File, stream: pa.NativeFile, options: ReadOptions) -> None:
        super().__init__(file, stream, options)
        self._seekable = stream.read_at(6, 0) == b"ARROW1"
        self.stored = self._open(()).schema
        self.names = self.stored.names

    def _open(self, columns: Sequence[str]) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
        included = sorted(self.names.index(column) for column in columns)
        options = pa.ipc.IpcReadOptions(included_fields=included, use_threads=False)
        self.stream.seek(0)
        return (pa.ipc.open_file if self._seekable else pa.ipc.open_stream)(self.stream, options=options)

    def _batches(self, piece: Piece, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        for batch, share in self._unchecked(piece, columns):
            batch.validate(full=True)  # The format has no checksums, and damaged offsets would be followed.
            yield batch, share

    def _unchecked(self, piece: Piece, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        reader = self._open(columns or self.names[:1])
        if self._seekable:
            numbers = range(piece.start, reader.num_record_batches if piece.stop is None else piece.stop)
            yield from ((reader.get_batch(number), 1 / len(numbers)) for number in numbers)
            return
        done = 0
        for batch in reader:
            yield batch, (self.stream.tell() - done) / self.stream.size()
            done = self.stream.tell()

    def has_values(self, column: str) -> bool:
        batches = self._batches(Piece(0), [column])
        return any(batch.column(column).null_count < len(batch) for batch, _ in batches)

    def levels(self, column: str) -> list[list[object]]:
        field = self.stored.field(column)
        if not pa.types.is_dictionary(field.type):
            return []
        first = next((batch.column(column) for batch, _ in self._batches(Piece(0), [column])), None)
        declared = declared_levels(field, first)
        if declared is None and pa.types.is_primitive(field.type.value_type):
            declared = []
        return [] if declared is None else [declared]

    def pieces(self, columns: Sequence[str]) -> list[Piece]:
        size = self.stream.size() * max(len(columns), 1) // len(self.names)
        count = self._open(()).num_record_batches if self._seekable else 0
        if not count:
            return [Piece(size)]
        held = size // count if size // count > _LONG_BATCH else 0
        return [replace(piece, held=held) for piece in cut([size // count] * count)]

    def ranges(self, piece: Piece, columns: Sequence[str]) -> list[list[Range]]:
        """All of a stream, and nothing of a file, since Arrow does not tell where its batches lie."""
        return [] if self._seekable else [[(0, self.stream.size())]]

    def read(self, piece: Piece, schema: pa.Schema, max_rows: int) -> Iterator[tuple[pa.RecordBatch, float]]:
        if self.file.contents:
            self.stream = self.file.open(once=True)
        return self._batches(piece, schema.names)
