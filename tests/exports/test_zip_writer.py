import io
import random
import zipfile

from survey.exports import zip_writer

CONTENT = bytes(random.Random(0).choices(b"01,\n", k=5000))


def test_streamed_zip_round_trips_content_and_comment():
    chunks = zip_writer.stream_zip_file([("a", iter([CONTENT, CONTENT])), ("b", [b""])])
    archive = zipfile.ZipFile(
        io.BytesIO(b"".join(zip_writer.add_zip_comment(chunks, "a", "Made up")))
    )
    assert {name: archive.read(name) for name in archive.namelist()} == {"a": CONTENT * 2, "b": b""}
    assert archive.getinfo("a").comment == b"Made up"
