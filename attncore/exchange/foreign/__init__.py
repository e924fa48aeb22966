"""The tables that other benchmarks and timing scripts save, as `unchecked` rows.

`tools` rewrites a known benchmark's table in our words, `columns` settles what each column means,
`questions` asks about what is left unclear, and `rows` makes the results.
"""
