"""A run from its start to its end. The root, a subagent and a visit all use `execute_run`.

`handle` is what the caller holds, and `execute` has the steps. `start` logs the caller's request.
`work` is what follows: the loop, or a visit. `subagents` starts a run under a tool call.
"""
