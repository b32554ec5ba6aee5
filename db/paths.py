"""File names as the database holds them. Bytes that are not UTF-8 move to a private-use range, and back."""

_TO_STORED = {0xDC00 + byte: 0xF700 + byte for byte in range(128, 256)}
_TO_DISK = {stored: disk for disk, stored in _TO_STORED.items()}


def stored_name(name: str) -> str:
    return name if name.isascii() else name.translate(_TO_STORED)


def disk_name(name: str) -> str:
    return name if name.isascii() else name.translate(_TO_DISK)


def joined(folder: str, name: str) -> str:
    """A source's top folder is the empty string."""
    return f"{folder}/{name}" if folder else name
