"""What the built-in tools declare that they can reach."""

from lite_agent.core import Security

NOTHING = Security(network="none", filesystem="none", effects="none")
READS = Security(network="none", filesystem="workspace", effects="none")
CHANGES = Security(network="none", filesystem="workspace", effects="workspace")
EXTERNAL = Security(network="any", filesystem="none", effects="external")
