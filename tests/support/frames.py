"""dlrun's frames, written independently of it, for tests that play another release or a stranger.

It uses only the standard library, so that a sandbox's Python can import it.
"""

import struct

RELEASE = "dlrun 0.2.0 protocols 2-2"


def pack(value):
    """MessagePack, always in its longest forms."""
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return struct.pack("!Bq", 0xD3, value)
    if isinstance(value, list):
        return struct.pack("!BI", 0xDD, len(value)) + b"".join(map(pack, value))
    if isinstance(value, dict):
        members = b"".join(pack(name) + pack(each) for name, each in value.items())
        return struct.pack("!BI", 0xDF, len(value)) + members
    text = value.encode() if isinstance(value, str) else value
    return struct.pack("!BI", 0xDB, len(text)) + text


def frame(payload, version=2):
    return b"dlrun\n" + bytes([version]) + b"\n" + struct.pack("!I", len(payload)) + payload


def message(kind, **body):
    return frame(pack({"type": kind, "attempt": 0, "body": body}))


def greeting(release=RELEASE):
    return message("greeting", nonce="a", release=release)


FIRST_RELEASES_GREETING = frame(b"\x93\x00\x00\x81\xa5nonce\xa1a", version=1)
