"""Holds bucketed batches: a pure plan of each epoch, the reading of it, and the tf.data adapter."""
