"""Stream zip files with ISA-L, which compresses three times as fast as zlib."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from stat import S_IFREG
from typing import Any

from isal import isal_zlib

# A filename, and the file's content in chunks.
ZipEntry = tuple[str, Iterable[bytes]]

# The earliest timestamp that the zip format can represent.
FIXED_TIMESTAMP = datetime(1980, 1, 1)
CHUNK_BYTES = 1 << 20


def stream_zip_file(files: Iterable[ZipEntry]) -> Iterator[bytes]:
    """Yield a zip file of `files` in chunks. Entries have FIXED_TIMESTAMP, not the current time."""
    from stream_zip import ZIP_32, ZIP_64, stream_zip

    def create_compressor() -> Any:
        return isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)

    # Only a streamed file can exceed 4 GB and so need ZIP64.
    entries = (
        (
            name,
            FIXED_TIMESTAMP,
            S_IFREG | 0o600,
            ZIP_64 if isinstance(chunks, Iterator) else ZIP_32,
            chunks,
        )
        for name, chunks in files
    )
    yield from stream_zip(entries, get_compressobj=create_compressor, extended_timestamps=False)


def add_zip_comment(chunks: Iterable[bytes], entry_name: str, comment: str) -> Iterator[bytes]:
    """Yield the zip file in `chunks` with `comment` set on the archive and on `entry_name`.

    stream-zip cannot write comments, so the archive is edited in a temporary file.
    """
    with tempfile.TemporaryFile() as file:
        file.writelines(chunks)
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = archive.getinfo(entry_name).comment = comment.encode()
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
