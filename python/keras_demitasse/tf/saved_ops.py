"""The `tf` ops that a Keras 2 file names. Unlike `namespace`, importing this changes no class."""

import importlib
import pkgutil

from keras_demitasse.tf import ops
from keras_demitasse.tf.table import OPS, Op

for _module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)


def find_op(path: str) -> Op | None:
    return next((op for names, op in OPS.items() if path in names.split()), None)
