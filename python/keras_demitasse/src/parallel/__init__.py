"""Data parallelism, over a plug-in's devices or the ranks of an MPI job."""
