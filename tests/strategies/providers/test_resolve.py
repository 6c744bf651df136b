"""Model strings. No provider is called here."""

import subprocess
import sys

import pytest

from lite_agent.core import ConfigError
from lite_agent.strategies import (
    AnthropicProvider,
    OpenAIProvider,
    OpenAIResponsesProvider,
    TransformersProvider,
    resolve_model,
)
from lite_agent.strategies.providers import services


@pytest.mark.parametrize(
    ("text", "kind", "model", "address"),
    [
        ("anthropic:claude", AnthropicProvider, "claude", "api.anthropic.com"),
        (" OpenAI: gpt-5 ", OpenAIResponsesProvider, "gpt-5", "api.openai.com"),
        ("openai-chat:gpt-5", OpenAIProvider, "gpt-5", "api.openai.com"),
        ("openai-responses:gpt-5", OpenAIResponsesProvider, "gpt-5", "api.openai.com"),
        ("openrouter:a/b:free", OpenAIProvider, "a/b:free", "openrouter.ai"),
        ("ollama:qwen3:8b", OpenAIProvider, "qwen3:8b", "localhost:11434"),
        ("vllm:m", OpenAIProvider, "m", "localhost:8000"),
        ("llama.cpp:m", OpenAIProvider, "m", "localhost:8080"),
        ("lm-studio:m", OpenAIProvider, "m", "localhost:1234"),
        ("transformers:org/m", TransformersProvider, "org/m", ""),
    ],
)
def test_a_string_names_a_provider(text, kind, model, address, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    provider = resolve_model(text)
    assert isinstance(provider, kind)
    assert provider.model == model
    assert address in repr(provider)


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://eu.api.openai.com/v1", OpenAIResponsesProvider),
        ("https://api.openai.com.example.test/v1", OpenAIProvider),
        ("http://localhost:8000/v1", OpenAIProvider),
    ],
)
def test_openai_speaks_responses_at_its_own_host_alone(url, kind, monkeypatch):
    assert type(resolve_model("openai:m", base_url=url)) is kind
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert type(resolve_model("openai:m")) is kind


def test_a_local_servers_bare_address_gets_its_path():
    assert services.COMPATIBLE["ollama"].locate("http://box:11434/") == "http://box:11434/v1"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *[(text, '"provider:model".*ollama') for text in ("gpt-5", "", "openai:", ":m", None)],
        ("antropic:claude", "Did you mean 'anthropic'"),
        ("qwen3:8b", "no provider 'qwen3'.*ollama"),
    ],
)
def test_a_bad_string_says_what_is_wanted(text, words):
    with pytest.raises(ConfigError, match=words):
        resolve_model(text)


def test_an_in_process_model_takes_no_url():
    with pytest.raises(ConfigError, match="takes no base_url"):
        resolve_model("transformers:m", base_url="http://box")


def test_another_package_adds_a_provider(tmp_path, monkeypatch):
    (tmp_path / "acme_models.py").write_text(
        "from types import SimpleNamespace\n"
        "def build(model, **options):\n"
        "    return SimpleNamespace(model=model, complete=print, options=options)\n"
    )
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[lite_agent.providers]\nacme = acme_models:build\nlost = lost:x\nodd = builtins:str\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    provider = resolve_model("acme:big", api_key="k")
    assert (provider.model, provider.options) == ("big", {"api_key": "k"})
    with pytest.raises(ConfigError, match="could not be loaded"):
        resolve_model("lost:m")
    with pytest.raises(ConfigError, match="no ModelProvider"):
        resolve_model("odd:m")


def test_building_a_provider_imports_nothing_heavy():
    program = """
import sys
from lite_agent.strategies import resolve_model
for name in ("anthropic", "openai", "openai-responses", "transformers"):
    resolve_model(f"{name}:m")
heavy = {"anthropic", "openai", "httpx", "httpx2", "pydantic", "pydantic_core", "torch"}
print(sorted(heavy & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
