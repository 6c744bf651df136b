"""What makes a program run alike a second time: a recorded clock, and seeded chance."""

import datetime
import gc
import random
import time
import uuid
from collections import deque
from time import time as wall_time


class Repeatable:
    """Tells the recorded times first, and records the rest, up to `max_readings` in all."""

    def __init__(self, max_readings: int) -> None:
        self._max_readings = max_readings
        self._recorded: deque[float] = deque()
        self._room = 0
        self._new: list[float] = []
        self._ids = random.Random()

    def install(self) -> None:
        """Take the place of the standard library's clocks, and of `uuid4`."""
        for name in ("time", "monotonic", "perf_counter"):
            setattr(time, name, lambda: self._now())
            setattr(time, f"{name}_ns", lambda: int(self._now() * 1e9))
        # A subclass in its place would break `isinstance` and extension modules.
        (methods,) = gc.get_referents(vars(datetime.datetime))
        methods["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
        methods["utcnow"] = classmethod(lambda cls: cls.now(datetime.UTC).replace(tzinfo=None))
        vars(uuid)["uuid4"] = lambda: uuid.UUID(int=self._ids.getrandbits(128), version=4)

    def begin(self, seed: int, readings: list[float]) -> None:
        """Get ready for a program."""
        self._recorded, self._new = deque(readings), []
        self._room = self._max_readings - len(readings)
        random.seed(seed)
        self._ids.seed(f"ids {seed}")

    def take_readings(self) -> list[float]:
        """The new readings of the clock since this was last called."""
        readings, self._new = self._new, []
        return readings

    def _now(self) -> float:
        if self._recorded:
            return self._recorded.popleft()
        now = wall_time()
        if self._room > 0:
            self._room -= 1
            self._new.append(now)
        return now
