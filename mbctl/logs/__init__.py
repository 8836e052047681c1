"""The data model (`Log`), and reading exports into it.

`read.py` takes a source through four stages: `tables` finds its cells, `timing` reads its times,
`contents` picks out the signals, and `tidy` makes episodes of them.
"""
