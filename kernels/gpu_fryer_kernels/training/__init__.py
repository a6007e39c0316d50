"""A transformer's training step, and the digests of its operators."""
