"""What the host's /proc and /sys say."""
