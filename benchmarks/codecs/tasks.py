"""Thirty tasks over four tools. A task passes if the right calls ran and the answer is right."""

import re
from collections.abc import Callable
from dataclasses import dataclass

Call = tuple[object, ...]

DEGREES = {"Paris": 17, "Oslo": 4, "Cairo": 33, "Lima": 21, "Tokyo": 12, "Rome": 26}
HOMES = {"Ada": "Oslo", "Ben": "Cairo", "Cleo": "Lima", "Dev": "Tokyo"}


def tools(ran: list[Call]) -> list[Callable[..., object]]:
    """Plain functions, which note each call in `ran`."""

    async def get_weather(city: str) -> str:
        """Get the temperature in a city."""
        ran.append(("get_weather", city))
        return f"{DEGREES[city]} degrees" if city in DEGREES else "Unknown city."

    async def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        ran.append(("multiply", *sorted([a, b])))
        return a * b

    async def find_home(person: str) -> str:
        """Get the city where a person lives."""
        ran.append(("find_home", person))
        return HOMES.get(person, "Unknown person.")

    async def save_note(text: str) -> str:
        """Save a note."""
        ran.append(("save_note", text))
        return "Saved."

    return [get_weather, multiply, find_home, save_note]


@dataclass(frozen=True)
class Task:
    kind: str
    prompt: str
    calls: list[Call]
    words: list[object]

    def passed(self, ran: list[Call], answer: str) -> bool:
        """Exactly the wanted calls ran, in any order, and the answer has every wanted word."""
        said = re.findall(r"\w+", answer.replace(",", "").lower())
        has_words = bool(said) and all(str(word).lower() in said for word in self.words)
        return has_words and sorted(ran, key=repr) == sorted(self.calls, key=repr)


def weather(kind: str, prompt: str, *cities: str) -> Task:
    calls: list[Call] = [("get_weather", city) for city in cities]
    return Task(kind, prompt.format(*cities), calls, [DEGREES[city] for city in cities])


def product(prompt: str, a: int, b: int) -> Task:
    return Task("One call", prompt.format(a, b), [("multiply", *sorted([a, b]))], [a * b])


def home(prompt: str, person: str) -> Task:
    return Task("One call", prompt.format(person), [("find_home", person)], [HOMES[person]])


def note(text: str) -> Task:
    return Task("Exact text", f"Save this note: {text}", [("save_note", text)], [])


def chain(person: str) -> Task:
    prompt = f"Find where {person} lives, then get the temperature there."
    calls: list[Call] = [("find_home", person), ("get_weather", HOMES[person])]
    return Task("Chained calls", prompt, calls, [DEGREES[HOMES[person]]])


TASKS = [
    weather("One call", "What is the temperature in {}?", "Paris"),
    weather("One call", "How warm is it in {}?", "Cairo"),
    weather("One call", "Check the weather in {}.", "Oslo"),
    weather("One call", "I land in {} soon. How many degrees is it there?", "Tokyo"),
    weather("One call", "Weather for {}, please.", "Lima"),
    product("What is {} times {}?", 37, 59),
    product("Multiply {} by {}.", 128, 46),
    product("Compute {} * {}.", 903, 77),
    product("A box holds {} pens. How many are in {} boxes?", 48, 63),
    product("What is the product of {} and {}?", 214, 19),
    home("Where does {} live?", "Ada"),
    home("Which city is {}'s home?", "Ben"),
    home("Find the home of {}.", "Cleo"),
    home("Tell me the city where {} lives.", "Dev"),
    note("buy milk"),
    note("call Sam at 5"),
    note('say "hi" to Bo'),
    note("use {x} and [y]"),
    weather("Two calls", "What is the temperature in {} and in {}?", "Paris", "Rome"),
    weather("Two calls", "Get the weather in {} and {}.", "Oslo", "Cairo"),
    weather("Two calls", "How warm is it in {}? And in {}?", "Lima", "Tokyo"),
    weather("Two calls", "Give me the temperatures of {} and {}.", "Rome", "Oslo"),
    *map(chain, HOMES),
    Task("No call", "What is the capital of France?", [], ["Paris"]),
    Task("No call", "Say hello.", [], ["hello"]),
    Task("No call", "What is the opposite of big?", [], ["small"]),
    Task("No call", "What colour is a ripe banana?", [], ["yellow"]),
]
