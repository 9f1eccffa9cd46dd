"""A file's bytes, unpacked and within the limits."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from graphrec.errors import GraphrecError, option

MAX_BYTES = 4 << 30
MAX_LINE = 8 << 20
MAX_EXPANSION = 300  # logs pack to between a third and a thirtieth
_ALWAYS_ALLOWED = 128 << 20


def require_size(path: Path, unpacked: int) -> None:
    if unpacked > MAX_BYTES:
        raise GraphrecError(
            f"{path} is over the limit of {MAX_BYTES >> 30} GiB, unpacked. Save only the user, "
            "item and time columns, as Parquet."
        )
    if unpacked > max(_ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size):
        raise GraphrecError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. If it is "
            "a real log, unpack it first."
        )


def inner_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `orders.csv.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _OPENERS else suffix


def read_text(path: Path, encoding: str) -> str:
    """The unpacked text, with every line end as a line feed."""
    try:
        text = _read_bytes(path).decode(encoding)
    except LookupError:
        raise GraphrecError(
            f"There is no {option('encoding')} {encoding!r}. Try cp1252 or utf-16."
        ) from None
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        line = before.count(b"\n") + 1
        raise GraphrecError(
            f"Line {line} of {path} is not {encoding.removesuffix('-sig')} text. Give the file's "
            f"{option('encoding')}, such as cp1252 (Excel on Windows), latin-1 or utf-16."
        ) from None
    if "\0" in text[:4096]:
        raise GraphrecError(
            f"{path} is not plain text. Give its {option('format')} or its {option('encoding')}."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _read_bytes(path: Path) -> bytearray:
    opener = _OPENERS.get(path.suffix.lower())
    require_size(path, 0 if opener else path.stat().st_size)
    content, open_line = bytearray(), 0
    try:
        with opener(path) if opener else path.open("rb") as file:
            while chunk := file.read(1 << 20):
                content += chunk
                require_size(path, len(content))
                last_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
                first_break = min(
                    (at for end in (b"\n", b"\r") if (at := chunk.find(end)) >= 0),
                    default=len(chunk),
                )
                if open_line + first_break > MAX_LINE:
                    raise GraphrecError(
                        f"{path} has a line over the limit of {MAX_LINE >> 20} MiB. It should "
                        "hold "
                        "one interaction on each line."
                    )
                open_line = len(chunk) - last_break - 1 + (open_line if last_break < 0 else 0)
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise GraphrecError(f"Cannot read {path}: {error}. Is it a whole, readable copy?") from None
    return content


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise GraphrecError(f"{path} holds {len(names)} files. Unpack it, and name the log.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}
