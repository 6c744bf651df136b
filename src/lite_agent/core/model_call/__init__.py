"""A turn's model call, from the request to the stored reply.

`caller` passes the request through the layers, and encodes, calls and decodes. `reply` logs what
came back. `recovery`, `refusals` and `omissions` deal with a request that a model refuses.
"""
