"""Write docs/conformance-rules.md from the suites."""

from pathlib import Path

from lite_agent.testing.conformance.kit.roles import rules_page

if __name__ == "__main__":
    page = Path(__file__).parent.parent / "docs" / "conformance-rules.md"
    page.write_text(rules_page(), encoding="utf-8")
