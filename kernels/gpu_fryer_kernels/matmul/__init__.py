"""Checked matmuls, which the burn and several other checks run."""
