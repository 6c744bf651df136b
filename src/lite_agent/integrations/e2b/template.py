"""From a `Recipe` to a template on E2B. Its client joins words unquoted, so all are quoted here."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from shlex import quote

import e2b
from e2b.api import handle_api_exception
from e2b.api.client.api.templates import get_templates_aliases_alias as find_template
from e2b.api.client.api.templates import patch_v_2_templates_template_id as update_template
from e2b.api.client.models import TemplateUpdateRequest
from e2b.api.client_sync import get_api_client

from lite_agent.core import LiteAgentError
from lite_agent.integrations.e2b.cloud import require_key
from lite_agent.integrations.e2b.sandboxes import WORKDIR
from lite_agent.integrations.e2b.template_file import Recipe

RUNTIME = (
    "anyio>=4.15",
    "beautifulsoup4>=4.14.3",
    "docstring-parser>=0.16",
    "httpx>=0.28",
    "idna>=3.18",
    "pydantic>=2.12",
    "regex>=2024.11.6",
    "typing-extensions>=4.16",
    "wcmatch>=10.1",
)
"""What the capabilities import in a sandbox."""
BROWSER = "playwright>=1.49"


def steps(recipe: Recipe) -> Iterator[str]:
    """In words, what a build would ask of E2B."""
    plan = json.loads(e2b.Template.to_json(_template(recipe)))
    yield f"template {recipe.name}: {recipe.cpus} CPUs, {recipe.memory_mb} MB"
    yield f"from {plan['fromImage']}"
    for step in plan["steps"]:
        command, user = step["args"]
        yield f"as {user}: {command}"
    if "startCmd" in plan:
        yield f"start: {plan['startCmd']}"
        yield f"ready: {plan['readyCmd']}"


def build(recipe: Recipe, log: Callable[[str], None], *, cache: bool) -> str:
    """Build it, and give the template's id. Blocking."""
    require_key()
    try:
        built = e2b.Template.build(
            _template(recipe),
            recipe.name,
            cpu_count=recipe.cpus,
            memory_mb=recipe.memory_mb,
            skip_cache=not cache,
            on_build_logs=lambda entry: log(entry.message),
        )
    except Exception as error:  # the client's have no common base
        raise LiteAgentError(f"E2B did not build {recipe.name}: {error}") from error
    return built.template_id


def is_public(name: str) -> bool:
    """Whether the team has published a template of this name. Blocking."""
    require_key()
    try:
        response = find_template.sync_detailed(name, client=get_api_client(e2b.ConnectionConfig()))
        if response.status_code not in (200, 403, 404):  # the team's, another's, nobody's
            raise handle_api_exception(response)
    except Exception as error:
        raise LiteAgentError(f"E2B did not say whether {name} is public: {error}") from error
    return bool(getattr(response.parsed, "public", False))


def publish(template_id: str) -> list[str]:
    """Let every user of E2B start it, and give the names that they can use. Blocking."""
    client, body = get_api_client(e2b.ConnectionConfig()), TemplateUpdateRequest(public=True)
    try:
        response = update_template.sync_detailed(template_id, client=client, body=body)
        if response.status_code >= 300:
            raise handle_api_exception(response)
    except Exception as error:
        raise LiteAgentError(f"The template was built, but not published: {error}") from error
    return list(getattr(response.parsed, "names", ()))


def _template(recipe: Recipe) -> e2b.TemplateClass:
    template = e2b.Template().from_image(recipe.image)
    apt = [*recipe.apt, *(["chromium", "fonts-dejavu-core"] if recipe.browser else [])]
    if any(it.port for it in recipe.services.values()):
        apt.append("iproute2")  # the wait for a port runs `ss`, which an image need not have
    if apt:
        template.apt_install([quote(it) for it in apt], no_install_recommends=True)
    pip = [*recipe.pip, *RUNTIME, *([BROWSER] if recipe.browser else [])]
    template.pip_install([quote(it) for it in pip])
    if recipe.npm:
        template.npm_install([quote(it) for it in recipe.npm], g=True)
    template.run_cmd(f"mkdir -p {WORKDIR}", user="user")
    for command in recipe.setup:
        template.run_cmd(_alone(command), user="user")
    if not recipe.services:
        return template
    start = " & ".join([*(_alone(it.command) for it in recipe.services.values()), "wait"])
    checks = [e2b.wait_for_port(it.port).get_cmd() for it in recipe.services.values() if it.port]
    checks += [_alone(it.ready) for it in recipe.services.values() if it.ready]
    return template.set_start_cmd(start, " && ".join(checks) or "true")


def _alone(command: str) -> str:
    """In a shell of its own, so that a comment or an `&` in it ends with it."""
    return f"(cd {WORKDIR} && bash -e -c -- {quote(command)})"
