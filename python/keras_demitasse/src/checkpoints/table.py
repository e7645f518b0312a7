"""LevelDB's sorted table, which is the format of a checkpoint's `.index` file."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_SIZE = 48
_UNCOMPRESSED = b"\0"
_BLOCK_ENTRY_COUNT = 1024
_RESTART_INTERVAL = 16

_Entry = tuple[bytes, bytes]


def extend_checksum(checksum: int, data: Any) -> int:
    return google_crc32c.extend(checksum, data)


def mask_checksum(checksum: int) -> int:
    """The stored form of a CRC-32C."""
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def pack_checksum(checksum: int) -> bytes:
    return struct.pack("<I", mask_checksum(checksum))


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*encoded, value))


def read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        [byte] = read_exactly(stream, 1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a varint has more than 64 bits.")


def read_exactly(stream: io.BytesIO, size: int) -> bytes:
    data = stream.read(min(size, 2**62))
    if len(data) != size:
        raise ValueError(f"expected {size} more bytes, got {len(data)}.")
    return data


def decode_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise ValueError("it does not end with the magic number of a table.")
    footer = io.BytesIO(data[-_FOOTER_SIZE:])
    _read_block(data, footer)  # The metaindex is empty.
    return {
        key: value
        for _, handle in _decode_block(_read_block(data, footer))
        for key, value in _decode_block(_read_block(data, io.BytesIO(handle)))
    }


def encode_table(entries: dict[bytes, bytes]) -> bytes:
    output, sorted_entries, index = io.BytesIO(), sorted(entries.items()), []
    for start in range(0, len(sorted_entries), _BLOCK_ENTRY_COUNT):
        block = sorted_entries[start : start + _BLOCK_ENTRY_COUNT]
        index.append((block[-1][0], _write_block(output, block)))
    handles = _write_block(output, []) + _write_block(output, index)
    return output.getvalue() + handles.ljust(_FOOTER_SIZE - len(_MAGIC), b"\0") + _MAGIC


def _read_block(data: bytes, handle: io.BytesIO) -> bytes:
    offset, size = read_varint(handle), read_varint(handle)
    end = offset + size + len(_UNCOMPRESSED)
    if data[end : end + 4] != pack_checksum(extend_checksum(0, data[offset:end])):
        raise ValueError(f"the block at offset {offset} has a wrong checksum.")
    if data[end - 1 : end] != _UNCOMPRESSED:
        raise ValueError(
            f"the block at offset {offset} is compressed, which TensorFlow 1.2 and later never do."
        )
    return data[offset : offset + size]


def _decode_block(block: bytes) -> Iterator[_Entry]:
    restart_count = int.from_bytes(block[-4:], "little")
    stream, end, key = io.BytesIO(block), len(block) - 4 * (restart_count + 1), b""
    while stream.tell() < end:
        shared_size, suffix_size, value_size = (read_varint(stream) for _ in range(3))
        key = key[:shared_size] + read_exactly(stream, suffix_size)
        yield key, read_exactly(stream, value_size)


def _write_block(output: io.BytesIO, entries: Sequence[_Entry]) -> bytes:
    """Returns the handle of the block."""
    block, restart_offsets, previous_key = bytearray(), [0], b""
    for index, (key, value) in enumerate(entries):
        if index and index % _RESTART_INTERVAL == 0:
            restart_offsets.append(len(block))
            previous_key = b""
        shared_size = len(os.path.commonprefix([previous_key, key]))  # noqa: RUF071
        sizes = (shared_size, len(key) - shared_size, len(value))
        block += b"".join(map(encode_varint, sizes)) + key[shared_size:] + value
        previous_key = key
    block += struct.pack(f"<{len(restart_offsets) + 1}I", *restart_offsets, len(restart_offsets))
    handle = encode_varint(output.tell()) + encode_varint(len(block))
    contents = bytes(block) + _UNCOMPRESSED
    output.write(contents + pack_checksum(extend_checksum(0, contents)))
    return handle
