"""A log of what agents did, in which a later change shows. `docs/audit.md` has the format."""
