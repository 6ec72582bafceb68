"""The FITS files that a config names. Whether the config is valid is for `phasediv check` to say."""

import codecs
import os
import re
from pathlib import Path

_TEXT = rb'"(?:[^"\\]|\\.)*"'
_TEXT_OR_COMMENT = re.compile(rb"(%s)|(?:#|//)[^\r\n]*|/\*.*?\*/" % _TEXT, re.DOTALL)
_TEXT_OR_SETTING = re.compile(rb"%s|(?<!\w)(\w+_file)\s*[=:]\s*((?:%s\s*)+)" % (_TEXT, _TEXT))
_ESCAPE = re.compile(rb'\\(?:[xX]([0-9a-fA-F]{2})|([\\"fnrt]))')
_ESCAPED = {b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_NOT_FITS = (b"key_file",)


def _unescaped(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else _ESCAPED.get(match[2], match[2])


def named_files(config: Path, content: bytes) -> list[Path]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    bare = _TEXT_OR_COMMENT.sub(lambda match: match[1] or b" ", content)
    paths = []
    for key, texts in _TEXT_OR_SETTING.findall(bare):
        name = b"".join(_ESCAPE.sub(_unescaped, text[1:-1]) for text in re.findall(_TEXT, texts))  # "a" "b" is "ab"
        if name and key not in _NOT_FITS:
            paths.append(config.parent / os.fsdecode(name.replace(b"\0", b"")))
    return paths
