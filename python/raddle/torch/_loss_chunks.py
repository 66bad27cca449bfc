"""The chunks of the loss in a whole model, which has the memory for larger ones than the library's default."""

import enum

_TILE = 256
_LEAST, _MOST = 2048, 4096  # tokens
_MOST_CHUNKS = 4096  # that the library takes


class Chunks(enum.Enum):
    """A value of `chunk_tokens` that the operator's kernel resolves, so that no graph guards on the token count."""

    LARGE = -1


def large_chunk_tokens(tokens: int, hidden: int) -> int:
    """Splits the tokens evenly, to whole tiles. More than `_LEAST` of them make at least two chunks."""
    if tokens <= _LEAST:
        return _LEAST
    most = min(_MOST, max(_LEAST, 2 * hidden // _TILE * _TILE))
    chunks = min(max(2, -(-tokens // most)), _MOST_CHUNKS)
    return -(-tokens // (chunks * _TILE)) * _TILE
