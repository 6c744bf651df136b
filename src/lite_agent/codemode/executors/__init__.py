"""The executors that ship."""
