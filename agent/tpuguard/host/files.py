"""Reads of the kernel's small files."""


def read_bytes(path: str, limit: int = 8192) -> bytes:
    # One unbuffered read: the kernel formats these files whole, and a look makes a dozen a second.
    with open(path, "rb", buffering=0) as file:
        return file.read(limit) or b""
