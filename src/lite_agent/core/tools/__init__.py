"""A tool call, from the model's reply to the stored result.

`toolsets` finds the tool. `runner` validates the call and passes it through the layers, where a
gate may ask a person (`approvals`). `effect` logs the start and runs the tool. Then `runner` logs
the result.
"""
