"""Checkpoints in TensorFlow's format: the files, the object graph, and restoration."""
