"""The program inside `PythonExecutor`'s sandbox. `main` is where it starts.

It is sent as text, by `python_session.worker_source`, to a Python that need not have lite-agent.
So these modules use the standard library alone, and import each other by relative names.
"""
