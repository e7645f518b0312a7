"""The classes and functions at the top of the backend. Loading them gives tensors operators."""

from keras_demitasse.src import operators
from keras_demitasse.src.compat.variable import Variable
from keras_demitasse.src.layer import name_scope
from keras_demitasse.src.ops.core import compute_output_spec, device_scope

__all__ = ["Variable", "compute_output_spec", "device_scope", "name_scope"]

operators.install()
