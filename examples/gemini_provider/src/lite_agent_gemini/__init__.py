"""A lite-agent provider for Gemini's native API."""

from lite_agent_gemini.provider import GeminiProvider

__all__ = ["GeminiProvider"]
