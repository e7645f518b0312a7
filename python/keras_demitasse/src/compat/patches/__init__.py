"""Changes to Keras. Each file says why, and makes them in its `install`."""
