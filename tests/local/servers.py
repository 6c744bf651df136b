"""Stand-ins for the four servers, each on a port of its own."""

from lite_agent.testing import ScriptedServer, call

PARIS, ROME = (call("get_weather", city=city) for city in ("Paris", "Rome"))
NATIVE = ["Hello.", PARIS, [PARIS, ROME], "No.", "Hello."]
"""What a model with native calls answers to the probe."""


def pages(kind, window=32768, model="m"):
    listed = {"id": model} | ({"max_model_len": window} if kind == "vllm" else {})
    own = {
        "llama.cpp": {
            "/props": {"default_generation_settings": {"n_ctx": window}},
            "/apply-template": {"prompt": "rendered"},
            "/tokenize": {"tokens": [1] * 70},
        },
        "vllm": {"/tokenize": {"count": 70}},
        "ollama": {
            "/api/show": {"details": {"format": "gguf"}},
            "/api/ps": {"models": [{"name": model, "context_length": window}]},
        },
        "lm-studio": {"/api/v0/models": {"data": [{"id": model, "loaded_context_length": window}]}},
        "openai": {},
    }
    return {"/v1/models": {"data": [listed]}, **own[kind]}


def stand_in(*script, kind="llama.cpp", probe=NATIVE, **told):
    return ScriptedServer([*probe, *script], pages=pages(kind, **told))
