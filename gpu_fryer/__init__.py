"""GPU burn-in and acceptance test. Nothing in this package imports torch."""

__version__ = "3.0.0"
