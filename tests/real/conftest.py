"""Real models. Each module here is marked `slow`."""

import os
import shutil
import socket
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest

from tests.components import missing

GRANITE = "ibm-granite/granite-4.0-350m"


@pytest.fixture(scope="session")
def download():
    """Fetches a model for the in-process provider, and returns its name."""
    if not (find_spec("torch") and find_spec("transformers")):
        missing("the transformers extra: python3 scripts/environment.py transformers")
    from huggingface_hub import snapshot_download

    def fetch(name):
        try:
            snapshot_download(name, allow_patterns=["*.json", "*.jinja", "*.txt", "*.safetensors"])
        except OSError as error:
            responses = [getattr(cause, "response", None) for cause in (error, error.__cause__)]
            if any(getattr(item, "status_code", None) in (401, 403, 404) for item in responses):
                pytest.skip(f"the download of {name} was refused")
            missing(f"{name}: {error}")
        return name

    return fetch


@pytest.fixture(scope="session")
def granite(download):
    return download(GRANITE)


@pytest.fixture(scope="module")
def llama_server(request, tmp_path_factory):
    """The URL of a llama-server that runs Granite with a window of 2,048 tokens."""
    program = shutil.which("llama-server") or missing("llama-server on PATH")
    model = Path(os.environ.get("LITE_AGENT_TEST_GGUF", ""))
    if not model.is_file():
        request.getfixturevalue("granite")  # skips, if a refused download is the reason
        missing("LITE_AGENT_TEST_GGUF, a file that scripts/granite_to_gguf.py writes")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "server.log"
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--jinja"]
    command += ["--ctx-size", "2048", "--parallel", "1", "--temp", "0"]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
