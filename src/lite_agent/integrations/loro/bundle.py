"""The one format of an export and of a replica's own state: JSON around Loro snapshots."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
)

from lite_agent.core import StorageError
from lite_agent.sdk.files import FileError, disk
from lite_agent.strategies.checkpointers.disk import LockFile
from lite_agent.strategies.home import PROJECT_FOLDER

_MAX_PATH = 4096
VERSION = 1
MAX_BYTES = 512 << 20
MAX_DEPTH = 100
STATE_FOLDER = f"{PROJECT_FOLDER}/replica"


def checked_name(name: str) -> str:
    """A path that stays in the folder, in its one spelling."""
    segments = name.split("/")
    if "\0" in name or not {"", ".", ".."}.isdisjoint(segments):
        raise ValueError("a path must be relative, and stay in the folder")
    if len(name) > _MAX_PATH or len(segments) > MAX_DEPTH:
        raise ValueError(f"a path has at most 4,096 characters and {MAX_DEPTH} levels")
    if any("\ud800" <= it <= "\udfff" for it in name):
        raise ValueError("a path must be UTF-8")
    return name


def _from_base64(value: object) -> object:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


_Name = Annotated[str, AfterValidator(checked_name)]
_Bytes = Annotated[
    bytes, BeforeValidator(_from_base64), PlainSerializer(lambda it: base64.b64encode(it).decode())
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Seen(_Strict):
    """The point in a file's history that the folder shows, and the places that show it.

    `places` has a digest for the file, and then one for each of its conflict copies.
    """

    frontiers: _Bytes
    places: dict[_Name, str]


class Bundle(_Strict):
    """Histories: one for each file, and one for the tasks.

    Only a replica's state has `seen`, and only an export `skipped`: what it lacks, and why.
    """

    files: dict[_Name, _Bytes] = {}
    tasks: _Bytes = b""
    seen: dict[_Name, Seen] = {}
    skipped: dict[str, str] = {}


def encode(bundle: Bundle) -> bytes:
    """A bundle's bytes."""
    data = json.dumps({"version": VERSION} | bundle.model_dump(exclude_defaults=True)).encode()
    if len(data) > MAX_BYTES:
        raise StorageError(
            f"The replica's history would be over {MAX_BYTES >> 20} MiB. Ignore the large files, "
            "or lower max_file_bytes."
        )
    return data


def decode(data: bytes) -> Bundle:
    """Read a bundle, or raise a `ValueError` that says what is wrong with it."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        raw: Any = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is cut short, or is not JSON ({error})") from error
    if not isinstance(raw, dict) or "version" not in raw:
        raise ValueError("it has no `version`")
    if (version := raw.pop("version")) != VERSION:
        raise ValueError(f"its version is {version!r:.40}, and this lite-agent reads {VERSION}")
    try:
        return Bundle.model_validate(raw)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"at {list(first['loc'][:2])!r:.200}: {first['msg']}") from error


class StateFile:
    """A bundle that a replica keeps. It is replaced whole, so a reader needs no lock."""

    def __init__(self, root: str, name: str) -> None:
        self._root, self._name = root, f"{STATE_FOLDER}/{name}"
        self.path = Path(root, self._name)

    def read(self) -> Bundle:
        """What it holds; nothing, if it is absent."""
        with self.failures():
            try:
                with disk.open_regular(self._root, self._name) as file:
                    return decode(file.read(MAX_BYTES + 1))
            except FileNotFoundError:
                return Bundle()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to write it, among threads and processes."""
        lock = LockFile(self.path.with_suffix(".lock"))
        with self.failures(), disk.folder(self._root, STATE_FOLDER, create=True):
            lock.wait()
        try:
            yield
        finally:
            lock.release()

    def write(self, bundle: Bundle) -> None:
        """Replace it, under the lock."""
        draft = f"{self.path.name}.new"
        with self.failures():
            with suppress(FileExistsError), self.path.with_name(".gitignore").open("x") as file:
                file.write("*\n")
            self.path.with_name(draft).unlink(missing_ok=True)  # of a writer that was killed
            disk.replace(self._root, self._name, [encode(bundle)], 0o600, draft)

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Name this file in what goes wrong."""
        try:
            yield
        except (OSError, FileError, ValueError) as error:
            raise StorageError(
                f"The replica's state {self.path} cannot be used: {error}"
            ) from error
