"""Every patch and private name of Keras, a file for each concern.

A file changes Keras through `patching.patch`, and lists the private members that it only uses in
`RELIES_ON`, by their owner under `keras.src`. A test compares Keras's source for all of them with
the source that they were written for.
"""
