"""The encoding of a CSV file, which is UTF-8 unless the user names another. It is never guessed."""

import codecs

from flagfall.errors import UserError

CONTEXT_BYTES = 20  # shown on each side of a byte that cannot be decoded


def codec_unless_utf8(encoding: str | None) -> str | None:
    """Python's name for the user's `encoding`, or None if that is unset or means UTF-8."""
    if not encoding:
        return None
    try:
        "".encode(encoding)  # unlike `lookup`, this refuses codecs that are not for text, such as base64
        name = codecs.lookup(encoding).name
    except LookupError:
        raise UserError(
            f"data.encoding cannot be {encoding!r}. Give one like cp1252, latin-1 or utf-16."
        ) from None
    return None if name.startswith("utf-8") else name


def decode(path: str, content: bytes) -> str:
    """The UTF-8 bytes `content` as text, without a byte-order mark. `path` names the file in an error."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise wrong_encoding(path, "UTF-8", error) from None


def wrong_encoding(path: str, encoding: str, error: UnicodeError | None = None) -> UserError:
    """The error for a file at `path` that is not in `encoding`. It shows the bytes that `error` points at."""
    near = ""
    if isinstance(error, UnicodeDecodeError):
        start = max(error.start - CONTEXT_BYTES, 0)
        context = bytes(error.object[start : error.end + CONTEXT_BYTES])
        near = f", near {context!r}"
    return UserError(
        f"{path} is not {encoding} text{near}. Name its encoding, as in --set data.encoding=cp1252 or utf-16, "
        "or save it as CSV UTF-8."
    )
