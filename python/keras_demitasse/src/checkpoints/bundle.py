"""TensorFlow's tensor bundle: `PREFIX.index`, and the shards `PREFIX.data-00000-of-00001`."""

import contextlib
import os
import re
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from keras_demitasse.src import drafts
from keras_demitasse.src.checkpoints import encoding, protos, table
from keras_demitasse.src.checkpoints.errors import create_data_loss_error, create_not_found_error

INDEX_SUFFIX = ".index"
_HEADER_KEY = b""
_VERSION = 1


class BundleReader:
    """It keeps the shards open, so a deferred read succeeds after they are replaced or deleted."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        with drafts.lock_directory(Path(prefix).parent):
            header, self._entries = _read_index(prefix)
            self._shard_paths = _list_shard_paths(prefix, header.num_shards)
            self._descriptors = [self._open_shard(path) for path in self._shard_paths]
        # The keys of slices start with a zero byte.
        named_entries = {k.decode(): x for k, x in self._entries.items() if not k.startswith(b"\0")}
        self.shapes = {name: _get_shape(entry) for name, entry in named_entries.items()}
        self.dtypes = {
            name: encoding.DTYPE_NAMES.get(entry.dtype, f"DataType({entry.dtype})")
            for name, entry in named_entries.items()
        }

    def read_tensor(self, name: str) -> np.ndarray:
        if self.dtypes[name] not in encoding.DTYPE_NUMBERS:
            raise NotImplementedError(
                f"'{name}' in '{self._prefix}' has the unsupported dtype {self.dtypes[name]}."
            )
        entry = self._entries[name.encode()]
        return self._join_slices(name, entry) if entry.slices else self._read_entry(name, entry)

    def _open_shard(self, path: Path) -> int:
        if not path.exists():
            raise create_not_found_error(
                f"The checkpoint '{self._prefix}' lacks its file '{path}'."
            )
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _read_entry(self, name: str, entry: Any) -> np.ndarray:
        descriptor, end = self._descriptors[entry.shard_id], entry.offset + entry.size
        try:
            if (file_size := os.fstat(descriptor).st_size) < end:
                raise ValueError(f"it ends at byte {end}, but the file has {file_size} bytes.")
            data, size = np.empty(entry.size, np.uint8), 0
            # One call reads at most 2 GiB.
            while count := os.preadv(descriptor, [data.data[size:][: 2**30]], entry.offset + size):
                size += count
            array, checksum = encoding.decode_tensor(data, self.dtypes[name], _get_shape(entry))
            if table.mask_checksum(checksum) != entry.crc32c:
                raise ValueError("its checksum is wrong.")
        except ValueError as error:
            path = self._shard_paths[entry.shard_id]
            raise create_data_loss_error(path, f"cannot read '{name}': {error}") from None
        return array

    def _join_slices(self, name: str, entry: Any) -> np.ndarray:
        joined, element_count = None, 0
        for tensor_slice in entry.slices:
            if (slice_entry := self._entries.get(_encode_slice_key(name, tensor_slice))) is None:
                break
            part = self._read_entry(name, slice_entry)
            joined = np.empty(self.shapes[name], part.dtype) if joined is None else joined
            bounds = zip(tensor_slice.extent, part.shape, strict=True)
            joined[tuple(slice(x.start, x.start + size) for x, size in bounds)] = part
            element_count += part.size
        if joined is None or element_count != joined.size:
            reason = f"the slices of '{name}' do not cover its shape {self.shapes[name]}."
            raise create_data_loss_error(self._prefix + INDEX_SUFFIX, reason)
        return joined


def write_bundle(prefix: str, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    """If it fails or is killed, an earlier bundle with this prefix stays readable."""
    index_path, [shard_path] = Path(prefix + INDEX_SUFFIX), _list_shard_paths(prefix, 1)
    index_path.parent.mkdir(parents=True, exist_ok=True)
    with drafts.create_temporary_directory(index_path) as directory:
        entries = _write_shard(directory / "shard", tensors)
        (directory / "index").write_bytes(_encode_index(entries, 1))
        with drafts.lock_directory(index_path.parent):
            if _get_shard_count(prefix) == 1:
                # The earlier index names the same shard, and two renames are not atomic. So the new
                # bundle first appears with another shard count, which gives other file names.
                interim_path, empty_path = _list_shard_paths(prefix, 2)
                drafts.link_file(directory / "shard", interim_path)
                empty_path.write_bytes(b"")
                (directory / "interim").write_bytes(_encode_index(entries, 2))
                drafts.replace_file(directory / "interim", index_path)
            drafts.replace_file(directory / "shard", shard_path)
            drafts.replace_file(directory / "index", index_path)
            _delete_shards(prefix, except_for=shard_path)


def delete_bundle(prefix: str) -> None:
    Path(prefix + INDEX_SUFFIX).unlink(missing_ok=True)
    _delete_shards(prefix)


def _delete_shards(prefix: str, except_for: Path | None = None) -> None:
    pattern = re.compile(re.escape(os.path.basename(prefix)) + r"\.data-\d{5}-of-\d{5}")
    for path in Path(prefix + INDEX_SUFFIX).parent.glob("*.data-*"):
        if pattern.fullmatch(path.name) and path != except_for:
            path.unlink(missing_ok=True)


def _list_shard_paths(prefix: str, count: int) -> list[Path]:
    return [Path(f"{prefix}.data-{index:05}-of-{count:05}") for index in range(count)]


def _get_shape(entry: Any) -> tuple[int, ...]:
    return tuple(dimension.size for dimension in entry.shape.dim)


def _get_shard_count(prefix: str) -> int:
    with contextlib.suppress(FileNotFoundError, ValueError, DecodeError):
        entries = table.decode_table(Path(prefix + INDEX_SUFFIX).read_bytes())
        return protos.BundleHeader.FromString(entries.get(_HEADER_KEY, b"")).num_shards
    return 0


def _read_index(prefix: str) -> tuple[Any, dict[bytes, Any]]:
    path = Path(prefix + INDEX_SUFFIX)
    try:
        values = table.decode_table(path.read_bytes())
        header = protos.BundleHeader.FromString(values.pop(_HEADER_KEY, b""))
        entries = {key: protos.BundleEntry.FromString(value) for key, value in values.items()}
        if any(not 0 <= entry.shard_id < header.num_shards for entry in entries.values()):
            raise ValueError(f"an entry is in none of the {header.num_shards} shards.")
    except (ValueError, DecodeError) as error:
        raise create_data_loss_error(path, error) from None
    if header.endianness or header.version.min_consumer > _VERSION:
        raise NotImplementedError(
            f"'{path}' must be little-endian with format version {_VERSION}, got endianness "
            f"{header.endianness} and version {header.version.producer}."
        )
    return header, entries


def _write_shard(path: Path, tensors: Iterable[tuple[str, np.ndarray]]) -> dict[bytes, bytes]:
    entries = {}
    with path.open("wb") as file:
        for name, array in tensors:
            data, checksum = encoding.encode_tensor(array)
            entries[name.encode()] = protos.BundleEntry(
                dtype=encoding.DTYPE_NUMBERS[encoding.get_dtype_name(array)],
                shape={"dim": [{"size": size} for size in array.shape]},
                offset=file.tell(),
                size=len(data),
                crc32c=table.mask_checksum(checksum),
            ).SerializeToString()
            file.write(data)
    return entries


def _encode_index(entries: dict[bytes, bytes], shard_count: int) -> bytes:
    header = protos.BundleHeader(num_shards=shard_count, version={"producer": _VERSION})
    return table.encode_table(entries | {_HEADER_KEY: header.SerializeToString()})


def _encode_slice_key(name: str, tensor_slice: Any) -> bytes:
    """TensorFlow's `OrderedCode` of zero, the name, the rank, and each start and length."""
    rank = len(tensor_slice.extent)
    key = b"\0" + name.encode().replace(b"\0", b"\0\xff") + b"\0\1"
    key += bytes((1, rank) if rank else (0,))
    for extent in tensor_slice.extent:
        for number in (extent.start, extent.length if extent.HasField("length") else -1):
            size = max(number, ~number).bit_length() // 7 + 1
            key += ((number % 256**size) ^ ((2**size - 1) << (7 * size))).to_bytes(size)
    return key
