"""Keeping text from running as a formula when a spreadsheet opens a CSV file."""

import pyarrow as pa
import pyarrow.compute as pc

# Apostrophes count, so that text which already begins with one reads back as it was.
_LEAD = r"'*[\t\r\n ]*[-+=@]"
_HARMLESS = r"^([-+/]+|[-+]\d+([.,]\d+)?([eE][-+]?\d+)?)$"


def escaped(texts: pa.Array) -> pa.Array:
    """An apostrophe before whatever could be a formula. Signed numbers and "+/-" are not."""
    live = pc.match_substring_regex(texts, f"^{_LEAD}")
    if not pc.any(live).as_py():
        return texts
    live = pc.and_not(live, pc.match_substring_regex(texts, _HARMLESS))
    return pc.if_else(live, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def unescaped(texts: pa.Array) -> pa.Array:
    return pc.if_else(
        pc.match_substring_regex(texts, f"^'{_LEAD}"), pc.utf8_slice_codeunits(texts, 1), texts
    )
