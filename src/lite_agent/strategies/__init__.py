"""The strategies that ship with lite-agent."""
