"""Saved logs as entries.

`files` unpacks text, and `forms` turns it into entries, with `lines`, `records`, `kubectl` and `own_log`.
`signs` knows which text may tell of a crash, and so which parts of a record to keep.
"""
