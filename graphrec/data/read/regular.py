"""CSV by the book, parsed by Arrow a piece at a time.

A long log is mostly ids and times. Turning each piece's into numbers at once spares holding the
text a second time, and its cells a third.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphrec.core.features.values import as_whole_numbers
from graphrec.data.read.dialect import Dialect, Quoting

_PIECE = 1 << 20  # characters
_NARROWEST_FIRST = (pa.int32(), pa.int64(), pa.large_string())


def parse_regular(
    text: str, start: int, width: int, dialect: Dialect, numbers: bool
) -> list[pa.ChunkedArray] | None:
    """Parse the rows from `start` on into `width` columns. Return None if some do not fit.

    With `numbers`, a column of whole numbers is typed so, if that loses nothing of its spelling.
    """
    names = [str(number) for number in range(width)]
    quoted = dialect.quoting is not Quoting.NONE and text.find('"', start) >= 0
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=quoted)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.separator, quote_char=quoted and '"', newlines_in_values=quoted
    )
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
    )

    def parse(ends: tuple[int, int]) -> list[pa.ChunkedArray]:
        # Arrow's threads may outlive the interpreter, so they get no buffer that Python owns.
        content = pa.scalar(text[slice(*ends)], pa.large_binary()).as_buffer()
        columns = pyarrow.csv.read_csv(content, reading, parsing, as_text).columns
        return list(map(_smallest, columns)) if numbers else columns

    # Within quotes, a line may end before its row does.
    cuts = [start, len(text)] if quoted else _cuts(text, start)
    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            pieces = list(pool.map(parse, pairwise(cuts)))
    except pa.ArrowInvalid:
        return None
    return [_joined(column) for column in zip(*pieces, strict=True)]


def _cuts(text: str, start: int) -> list[int]:
    cuts = [start]
    while 0 < (cut := text.find("\n", cuts[-1] + _PIECE) + 1) < len(text):
        cuts.append(cut)
    return [*cuts, len(text)]


def _smallest(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if (numbers := as_whole_numbers(cells)) is None:
        return cells
    return numbers.cast(pa.int32()) if pc.max(numbers).as_py() < 2**31 else numbers


def _joined(pieces: tuple[pa.ChunkedArray, ...]) -> pa.ChunkedArray:
    kinds = {piece.type for piece in pieces if len(piece)} or {pa.large_string()}
    kind = max(kinds, key=_NARROWEST_FIRST.index)
    chunks = [chunk for piece in pieces for chunk in piece.cast(kind).chunks]
    if pa.types.is_integer(kind):  # the system's allocator has the file's freed bytes to reuse
        chunks = [pa.concat_arrays(chunks, pa.system_memory_pool())]
    return pa.chunked_array(chunks, kind)
