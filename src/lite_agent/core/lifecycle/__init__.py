"""A run from its start to its end. The root, a subagent and a visit all take the same path.

`handle` is what the caller holds. `execute` is the path: `start` logs the caller's request, and the
work that follows is the loop or a visit (`work`). `subagents` starts a run under a tool call.
"""
