"""A session's log: its entries, the reducer that folds them, and reading and writing them.

Read `entries`, `agent_state` and `state` first. They are pure. `reader` and `writer` do the I/O.
"""
