"""Unpacking and decoding a text file, within the limits on its size."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from graphrec.errors import GraphrecError, TooLarge, UsageError, option

MAX_BYTES = 4 << 30
MAX_LINE = 8 << 20
MAX_EXPANSION = 300  # logs pack to between a third and a thirtieth
_ALWAYS_ALLOWED = 128 << 20

# What opening or unpacking a damaged file can raise.
DAMAGED = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)

_BOM = "\ufeff"
_XML = re.compile(r"(?i)\s*<(\?xml|!doctype|[a-z][\w:.-]*(\s[^<>]*)?>\s*<(?s:.)*</)")
_NOT_TEXT = {
    rb"PAR1\x15": ("Parquet", "Its name must end in .parquet, with no packing around it"),
    rb"PK\x03\x04": ("a workbook or a zip archive", "Its name must end in .xlsx or .zip"),
    rb"\x1f\x8b": ("packed with gzip", "Its name must end in .gz"),
    rb"(?s).{257}ustar *\0": ("a tar archive", "Unpack it, and name the file"),
    rb"\xd0\xcf\x11\xe0": ("an old or a locked workbook", "Its name must end in .xls"),
}


def require_file(path: Path) -> None:
    if path.is_dir():
        raise GraphrecError(f"{path} is a folder. Name the file inside it.")
    if not path.exists():
        raise GraphrecError(f"There is no file {path}. Check the path.")


def require_short_lines(text: str, path: Path) -> None:
    start = 0
    while len(text) - start > MAX_LINE:
        start = text.rfind("\n", start, start + MAX_LINE + 1) + 1
        if not start:
            raise TooLarge(
                f"{path} has a line over the limit of {MAX_LINE >> 20} MiB. It should hold one "
                "interaction on each line."
            )


def require_size(path: Path, unpacked: int) -> None:
    """Refuse a file that holds, or unpacks to, more bytes than the limits allow."""
    if unpacked > MAX_BYTES:
        raise TooLarge(
            f"{path} is over the limit of {MAX_BYTES >> 30} GiB, unpacked. Save only the user, "
            "item and time columns, as Parquet."
        )
    if unpacked > max(_ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size):
        raise TooLarge(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. If it is "
            "a real log, unpack it first."
        )


def inner_suffix(path: Path) -> str:
    """Return the suffix that tells the format: `.csv` for `orders.csv.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _OPENERS else suffix


def read_text(path: Path, encoding: str) -> str:
    """Unpack and decode a file. Every line end becomes a line feed, and byte-order marks go."""
    require_file(path)
    if path.suffix.lower() == ".numbers":
        raise GraphrecError(f"Cannot read .numbers files. Save {path} as .xlsx or .csv.")
    content = _read_bytes(path)
    for signature, (kind, cure) in _NOT_TEXT.items():
        if re.match(signature, content):
            raise GraphrecError(f"{path} is not plain text, but {kind}. {cure}.")
    try:
        text = content.decode(encoding)
    except LookupError:
        raise UsageError(
            f"There is no {option('encoding')} {encoding!r}. Try cp1252 or utf-16."
        ) from None
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        line = before.count(b"\n") + 1
        raise GraphrecError(
            f"Line {line} of {path} is not {encoding.removesuffix('-sig')} text. Give the file's "
            f"{option('encoding')}, such as cp1252 (Excel on Windows), latin-1 or utf-16."
        ) from None
    del content
    if "\0" in text[:4096]:
        raise GraphrecError(
            f"{path} is not plain text: it holds NUL characters. Remove them, or give its "
            f"{option('encoding')}, such as utf-16-le."
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _BOM in text:  # one starts each of several exports that were joined into one file
        text = text.lstrip(_BOM).replace(f"\n{_BOM}", "\n")
        header = text[: text.find("\n") + 1]
        text = text.replace(_BOM + header, f"\n{header}") if header else text
    if _XML.match(text[:MAX_LINE]):
        raise GraphrecError(f"{path} is XML or HTML, and XML is not read. Save it as CSV or JSON.")
    return text


def _read_bytes(path: Path) -> bytearray:
    opener = _OPENERS.get(path.suffix.lower())
    require_size(path, 0 if opener else path.stat().st_size)
    content = bytearray()
    try:
        with opener(path) if opener else path.open("rb") as file:
            while chunk := file.read(1 << 20):
                content += chunk
                require_size(path, len(content))
    except DAMAGED as error:
        raise GraphrecError(f"Cannot read {path}: {error}. Is it a whole, readable copy?") from None
    return content


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise GraphrecError(f"{path} holds {len(names)} files. Unpack it, and name the file.")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}
