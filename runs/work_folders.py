"""A run's work folder is a claimed folder."""

from verilane.host.claims import claimed, is_abandoned, is_kept, remove_abandoned

__all__ = ["claimed", "is_abandoned", "is_kept", "remove_abandoned"]
