"""A log of what agents did, in which a later change shows. `docs/audit.md` has the format."""

from lite_agent.middleware.audit.layer import Audit
from lite_agent.middleware.audit.log import AuditLog

__all__ = ["Audit", "AuditLog"]
