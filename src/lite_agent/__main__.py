"""`python -m lite_agent` is the `lite-agent` command."""

from lite_agent.cli import main

raise SystemExit(main())
