"""MkDocs hooks: the README, the API reference, and a page for each linked source file."""

import ast
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
FRONT = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
FENCE_OR_LINK = re.compile(r"(?ms)^```.*?^```|\]\((?!\w+:)([^)#\s]+)")


def packages():
    for path in sorted((ROOT / "src").rglob("__init__.py"), key=lambda it: it.parent):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield ".".join(path.parent.relative_to(ROOT / "src").parts), node.value


def on_config(config):
    config.nav.append({"API": [{name: f"api/{name}.md"} for name, _ in packages()]})


def on_files(files, config):
    def add(uri, text):
        if old := files.get_file_from_path(uri):
            files.remove(old)
        files.append(File.generated(config, uri, content=text))

    def source(path):
        uri = f"source/{path.relative_to(ROOT).as_posix()}.md".replace("/.", "/_")
        if path.is_dir():
            inside = [it for it in sorted(path.iterdir()) if it.suffix in (".py", ".toml", ".ts")]
            body = "\n".join(f"- [{it.name}]({path.name}/{Path(source(it)).name})" for it in inside)
        else:
            body = f"``````{path.suffix[1:]}\n{path.read_text('utf-8')}\n``````"
        add(uri, f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n{body}\n")
        return uri

    def relink(page):
        def target(match):
            if not match[1] or not (path := (page.parent / match[1]).resolve()).exists():
                return match[0]
            if path.is_relative_to(DOCS):
                return "](" + os.path.relpath(path, DOCS)
            return "](" + (FRONT.get(path) or source(path))

        return FENCE_OR_LINK.sub(target, page.read_text("utf-8"))

    for page in [*FRONT, *DOCS.glob("*.md")]:
        add(FRONT.get(page, page.name), relink(page))
    for name, exported in packages():
        entries = [f"::: {name}.{it}" for it in ast.literal_eval(exported)]
        add(f"api/{name}.md", "\n\n".join([f"# {name}", *entries]))
