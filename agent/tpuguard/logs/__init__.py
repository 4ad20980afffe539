"""Saved logs as entries.

`files` unpacks text, while `packing` makes sure that no byte is passed over.
`forms` turns the text into entries, with `lines`, `records`, `kubectl` and `own_log`.
`signs` knows which text may tell of a crash, and so which parts of a record to keep.
"""
