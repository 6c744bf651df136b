"""What a run holds while it is live. `ActiveRun` has the parts; none of them calls a hook."""
