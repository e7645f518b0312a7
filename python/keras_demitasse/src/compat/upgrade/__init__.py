"""Converts what Keras 2 saved to Keras 3. `patches/old_files.py` has the entry points."""
