"""The layers that ship with lite-agent. Each uses only what yours can."""

from typing import TYPE_CHECKING

from lite_agent.lazy import on_first_use

if TYPE_CHECKING:
    from lite_agent.middleware.audit.layer import Audit
    from lite_agent.middleware.audit.log import AuditLog
    from lite_agent.middleware.budget import Budget
    from lite_agent.middleware.checks import Verdict
    from lite_agent.middleware.context.compaction import Compaction
    from lite_agent.middleware.context.engine import ContextEngine
    from lite_agent.middleware.context.pins import pin, unpin
    from lite_agent.middleware.fallback import Fallback
    from lite_agent.middleware.guardrail import Guardrail
    from lite_agent.middleware.permission import Permission, hidden_paths
    from lite_agent.middleware.price import Price
    from lite_agent.middleware.remote import RemoteControl
    from lite_agent.middleware.retry import Retry
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "audit.layer": ["Audit"],
            "audit.log": ["AuditLog"],
            "budget": ["Budget"],
            "checks": ["Verdict"],
            "context.compaction": ["Compaction"],
            "context.engine": ["ContextEngine"],
            "context.pins": ["pin", "unpin"],
            "fallback": ["Fallback"],
            "guardrail": ["Guardrail"],
            "permission": ["Permission", "hidden_paths"],
            "price": ["Price"],
            "remote": ["RemoteControl"],
            "retry": ["Retry"],
        },
    )

__all__ = [
    "Audit",
    "AuditLog",
    "Budget",
    "Compaction",
    "ContextEngine",
    "Fallback",
    "Guardrail",
    "Permission",
    "Price",
    "RemoteControl",
    "Retry",
    "Verdict",
    "hidden_paths",
    "pin",
    "unpin",
]
