"""Sizes in bytes, and how they are written for people."""

MIB = 1 << 20
GIB = 1 << 30


def size_text(size_bytes: int) -> str:
    return f"{size_bytes / GIB:.1f} GiB" if size_bytes >= 10 * GIB else f"{size_bytes // MIB} MiB"


def time_text(seconds: int) -> str:
    """In its two largest units, as in "23 h 43 min"."""
    (days, hours), (minutes, seconds) = divmod(seconds // 3600, 24), divmod(seconds % 3600, 60)
    parts = [f"{days} d", f"{hours} h", f"{minutes} min", f"{seconds} s"]
    first = next((place for place, count in enumerate((days, hours, minutes)) if count), 3)
    return " ".join(parts[first : first + 2])


def rate_text(bytes_per_s: float) -> str:
    """In bits, as networks are rated."""
    return f"{bytes_per_s * 8 / 1e9:.3g} Gb/s"
