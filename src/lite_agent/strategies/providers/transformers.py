"""A model that runs in this process, on Hugging Face's `transformers`.

Invariants:
- One thread generates, so calls take turns, whatever event loop or thread they come from.
- That thread only puts tokens on a queue. It never waits for an event loop, which may be gone.
- A call that ends, for any reason, stops its generation at the model's next layer.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any, TypeVar

from lite_agent.core import (
    AssistantMessage,
    DeltaSink,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    ProviderError,
    Usage,
)
from lite_agent.strategies.plaintext.marks import CALL, END_CALL, END_THINK, THINK, Marks
from lite_agent.strategies.providers.chat_template import ORIGIN, ChatPrompt, ChatTemplate
from lite_agent.strategies.providers.guard import check_model_call
from lite_agent.strategies.providers.hosted import split_hosted
from lite_agent.strategies.threads import run_in_thread

T = TypeVar("T")

_DEFAULT_MAX_TOKENS = 4096
"""A small model that repeats itself would otherwise take hours to fill its window."""


class TransformersProvider:
    """Runs a chat model in this process. It needs the `transformers` extra.

    `model` is a name on the Hugging Face hub, or a folder. It is loaded by the first call, and
    stays in memory as long as the provider does. `device` is CUDA if there is one, or the CPU.
    """

    native_output = False

    def __init__(self, model: str, *, device: str | None = None) -> None:
        self.model = model
        self._device = device
        self._engine: _Engine | None = None
        self._loading = Lock()

    async def complete(self, request: ModelRequest, sink: DeltaSink, /) -> ModelResponse:
        """Stream the reply to `sink` and return it whole, or raise `ProviderError`."""
        await check_model_call(self.model)
        request, hosted = split_hosted(request)
        engine, prompt, ids = await self._in_thread("could not be loaded", self._prepare, request)
        reply = _Reply(prompt, request, sink)
        tokens = _Tokens()
        job = engine.thread.submit(engine.generate, ids, request.settings, tokens)
        job.add_done_callback(lambda job: tokens.queue.put(None))
        try:
            decode = engine.decoder()
            while (
                not reply.stopped and (token := await run_in_thread(tokens.queue.get)) is not None
            ):
                reply.add(decode(token), last=token in engine.end_tokens)
        finally:
            tokens.unwanted.set()
        if not reply.stopped:
            await self._in_thread("failed", job.result)
        unsent = tuple(f"{it.name} is not sent. {self.model} has no vendor." for it in hosted)
        return replace(reply.finish(len(ids)), adjustments=unsent)

    def _prepare(self, request: ModelRequest) -> tuple[_Engine, ChatPrompt, list[int]]:
        with self._loading:
            engine = self._engine = self._engine or _Engine(self.model, self._device)
        try:
            prompt = engine.template.prompt(request)
        except ProviderError:
            raise
        except Exception as error:
            raise ProviderError(f"The chat template of {self.model} failed: {error}") from error
        return engine, prompt, engine.encode(prompt.text)

    async def _in_thread(self, failure: str, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await run_in_thread(partial(function, *arguments))
        except ProviderError:
            raise
        except Exception as error:
            raise _provider_error(f"{self.model} {failure}", error) from error


def _provider_error(what: str, error: Exception) -> ProviderError:
    """Judge a failure by its causes, since transformers wraps all of the hub's in `OSError`."""
    message = f"{what}: {str(error).strip() or type(error).__name__}"
    cause: BaseException | None = error
    while cause is not None:
        names = {kind.__name__ for kind in type(cause).__mro__}
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403):
            return ProviderError(message, "auth", status=status)
        if status == 429:
            return ProviderError(message, "rate_limit", status=status)
        if status is not None:
            return ProviderError(
                message, "overloaded" if status >= 500 else "bad_request", status=status
            )
        if "TransportError" in names:
            return ProviderError(message, "network")
        cause = cause.__cause__
    return ProviderError(message)


class _Reply:
    """Collects a reply token by token, up to its first stop sequence."""

    def __init__(self, prompt: ChatPrompt, request: ModelRequest, sink: DeltaSink) -> None:
        from lite_agent.strategies.plaintext.reader import Reader

        self._reader = Reader(sink, request.tools, calls=prompt.calls, thinking=prompt.thinking)
        self._reader.feed(prompt.opening)
        self._stops = Marks(request.settings.stop or ())
        self._held = ""
        self._tokens = self._reasoning_tokens = 0
        self._reason = "length"

    @property
    def stopped(self) -> bool:
        return self._reason != "length"

    def add(self, text: str, *, last: bool) -> None:
        self._tokens += 1
        self._reasoning_tokens += self._reader.thinking
        text = self._held + text
        place, stop = self._stops.find(text)
        self._reader.feed(text[:place])
        self._held = "" if stop else text[place:]
        if stop or last:
            self._reason = "stop_sequence" if stop else "eos"

    def finish(self, input_tokens: int) -> ModelResponse:
        self._reader.feed(self._held)
        message = AssistantMessage(self._reader.finish(cut=not self.stopped), ORIGIN)
        usage = Usage(input_tokens, self._tokens, reasoning_tokens=self._reasoning_tokens)
        return ModelResponse(message, "stop" if self.stopped else "max_tokens", usage, self._reason)


class _Tokens:
    """One generation's tokens, then None. To transformers, it is a streamer."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[int | None] = SimpleQueue()
        self.unwanted = Event()

    def put(self, tensor: Any) -> None:
        if tensor.ndim == 1:  # the prompt comes first, as a batch
            self.queue.put(int(tensor))

    def end(self) -> None:
        pass

    def check_wanted(self, *_: object) -> None:
        if self.unwanted.is_set():
            raise InterruptedError


class _Engine:
    """A loaded model, with its tokenizer and its thread."""

    def __init__(self, name: str, device: str | None) -> None:
        try:
            self._torch = import_module("torch")
            transformers = import_module("transformers")
        except ModuleNotFoundError as error:
            raise ProviderError(
                f"Running {name} in-process needs lite-agent's `transformers` extra ({error}). "
                'In a checkout of lite-agent, run: pip install ".[transformers]"'
            ) from error
        self._name = name
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not self._tokenizer.chat_template:
            raise ProviderError(f"{name} has no chat template. Choose a chat or instruct model.")
        device = device or ("cuda" if self._torch.cuda.is_available() else "cpu")
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype="float32" if device == "cpu" else "auto",  # most CPUs only emulate 16-bit floats
            trust_remote_code=False,
        ).to(device)
        config = self._model.config.get_text_config()
        self._window: int = (
            getattr(config, "max_position_embeddings", None) or self._tokenizer.model_max_length
        )
        ends = self._model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self.end_tokens: set[int] = {token for token in ends if token is not None}
        self._control: dict[int, str] = {
            id: token.content
            for id, token in self._tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in (CALL, END_CALL, THINK, END_THINK)
        }
        render = partial(
            self._tokenizer.apply_chat_template, tokenize=False, add_generation_prompt=True
        )
        self.template = ChatTemplate(name, render, self._control.values())
        self.thread = ThreadPoolExecutor(1, "lite-agent-model")

    def encode(self, prompt: str) -> list[int]:
        prompt = prompt.encode(errors="replace").decode()  # the tokenizer refuses lone surrogates
        ids: list[int] = self._tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
        if len(ids) >= self._window:
            raise ProviderError(
                f"The prompt has {len(ids)} tokens, and the window of {self._name} holds "
                f"{self._window}.",
                "context_overflow",
            )
        return ids

    def decoder(self) -> Callable[[int], str]:
        stream = import_module("tokenizers.decoders").DecodeStream(skip_special_tokens=False)
        silent = self._control.keys() | self.end_tokens
        backend = self._tokenizer.backend_tokenizer
        return lambda token: "" if token in silent else stream.step(backend, token) or ""

    def generate(self, ids: list[int], settings: ModelSettings, tokens: _Tokens) -> None:
        options = self._options(settings, room=self._window - len(ids))
        inputs = self._torch.tensor([ids], device=self._model.device)
        # Reading a long prompt takes seconds and yields no token, so every layer looks up.
        hooks = [
            layer.register_forward_pre_hook(tokens.check_wanted) for layer in self._model.modules()
        ]
        try:
            self._model.generate(
                inputs, attention_mask=self._torch.ones_like(inputs), streamer=tokens, **options
            )
        finally:
            for hook in hooks:
                hook.remove()

    def _options(self, settings: ModelSettings, room: int) -> dict[str, Any]:
        limit = _DEFAULT_MAX_TOKENS if settings.max_tokens is None else settings.max_tokens
        options: dict[str, Any] = {
            "max_new_tokens": min(limit, room),
            "eos_token_id": sorted(self.end_tokens),
        }
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p}
        sampling = {name: value for name, value in sampling.items() if value is not None}
        if settings.temperature == 0:
            options["do_sample"] = False
        elif sampling:
            options |= sampling | {"do_sample": True}
        options |= settings.extra
        options.pop("chat_template_kwargs", None)
        return options
