"""The protobuf messages of a checkpoint, in a private pool so that TensorFlow is optional."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field has its number and its type. A type in a list is repeated.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Dimension": {"size": (1, "int64")},
    "Shape": {"dim": (2, ["Dimension"])},
    "Extent": {"start": (1, "int64"), "length": (2, "int64")},
    "Slice": {"extent": (1, ["Extent"])},
    "Version": {"producer": (1, "int32"), "min_consumer": (2, "int32")},
    "BundleHeader": {
        "num_shards": (1, "int32"),
        "endianness": (2, "int32"),
        "version": (3, "Version"),
    },
    "BundleEntry": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "shard_id": (3, "int32"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
        "crc32c": (6, "fixed32"),
        "slices": (7, ["Slice"]),
    },
    "Reference": {"node_id": (1, "int32"), "local_name": (2, "string")},
    "Attribute": {
        "name": (1, "string"),
        "full_name": (2, "string"),
        "checkpoint_key": (3, "string"),
    },
    "SlotReference": {
        "original_variable_node_id": (1, "int32"),
        "slot_name": (2, "string"),
        "slot_variable_node_id": (3, "int32"),
    },
    "RegisteredSaver": {"name": (1, "string"), "object_name": (2, "string")},
    "BoolValue": {"value": (1, "bool")},
    "Node": {
        "children": (1, ["Reference"]),
        "attributes": (2, ["Attribute"]),
        "slot_variables": (3, ["SlotReference"]),
        "registered_saver": (4, "RegisteredSaver"),
        "has_checkpoint_values": (5, "BoolValue"),
        # An extension for seeds. TensorFlow skips the field, so its `assert_consumed` still passes.
        "optional_attributes": (1000, ["Attribute"]),
    },
    "ObjectGraph": {"nodes": (1, ["Node"])},
    "CheckpointState": {
        "model_checkpoint_path": (1, "string"),
        "all_model_checkpoint_paths": (2, ["string"]),
        "all_model_checkpoint_timestamps": (3, ["double"]),
        "last_preserved_timestamp": (4, "double"),
    },
}


def _create_message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="checkpoint.proto", syntax="proto2")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, field_type) in fields.items():
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_OPTIONAL if type(field_type) is str else field.LABEL_REPEATED
            type_name = field_type if type(field_type) is str else field_type[0]
            if type_name in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _create_message_classes()
BundleEntry = _CLASSES["BundleEntry"]
BundleHeader = _CLASSES["BundleHeader"]
CheckpointState = _CLASSES["CheckpointState"]
ObjectGraph = _CLASSES["ObjectGraph"]
