"""A user's program, for type checkers. It is never run. Only the lines marked `wrong` are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, assert_type

from lite_agent import Agent, Context, Structured, ToolCall, ToolContext, tool
from lite_agent.core import (
    BaseMiddleware,
    Event,
    Middleware,
    ModelResponse,
    NextModelCall,
    NextToolCall,
    Tool,
    ToolOutcome,
    Traits,
    TurnRequest,
    UserMessage,
)
from lite_agent.middleware import Retry
from lite_agent.strategies import MemoryCheckpointer
from lite_agent.testing import FakeProvider, call

model = FakeProvider([call("greet", times=1), ["a", call("b")], lambda request: "ok"])


@dataclass
class User:
    name: str


class Admin(User): ...


class Database: ...


@tool(timeout=1)
async def greet(ctx: ToolContext[User], times: int) -> str:
    assert_type(ctx.deps, User)
    return ctx.deps.name * times


@tool
def query(ctx: ToolContext[Database], sql: str) -> int:
    return 1


@tool
def echo(value: Any, times: int = 1) -> str:
    return str(value) * times


def undecorated(ctx: ToolContext[User]) -> None: ...


class Shop:
    @tool
    def price(self, item: str) -> int:
        return 1

    @tool
    def buy(self, ctx: ToolContext[User], item: str) -> None: ...

    def __call__(self, item: str) -> None: ...


class Handwritten:
    name = description = "handwritten"
    schema: Mapping[str, Any] = {"type": "object"}
    traits = Traits()

    async def execute(self, ctx: ToolContext[User], arguments: Mapping[str, Any]) -> str:
        return ctx.deps.name


class UserTools:
    async def get_tools(self, ctx: Context[User]) -> Sequence[Tool[User]]:
        return [greet]


class Gate:
    async def wrap_tool_call(
        self, ctx: ToolContext[User], call: ToolCall, proceed: NextToolCall
    ) -> ToolOutcome:
        return await proceed(call)


class Redact:
    def on_prompt(self, ctx: Context, message: UserMessage) -> str:
        return "redacted"


class Inherits(BaseMiddleware[User]):
    async def before_model(self, ctx: Context[User]) -> None: ...
    def after_run(self, ctx: Context[User]) -> None: ...


def system(ctx: Context[User]) -> str:
    return ctx.deps.name


async def right(ctx: ToolContext[User]) -> None:
    assert_type(Shop().price("tea"), int)
    assert_type(echo(value=1), str)
    assert_type(await greet(ctx=ctx, times=1), str)
    assert_type((await Agent(model).send("Go", deps=1)).output, str)
    await Agent(model, tools=[echo, len], middleware=[Retry()]).send("Go", deps=1)
    assert_type(Agent(model, output=int | None).send_sync("Go").output, int | None)
    layers: list[Middleware[User]] = [Retry(), Gate(), Redact(), Inherits(), UserTools()]
    tools: list[Tool[User]] = [greet, echo, Shop().buy, Handwritten()]
    Agent(model, tools=tools, middleware=layers, deps_type=Admin)
    Agent(model, tools=[undecorated, partial(undecorated), Shop(), User, lambda: 1, UserTools()])
    Agent(model, tools=[greet, echo], middleware=[Gate(), Retry()], deps_type=Admin)
    agent = Agent(
        model,
        system=system,
        tools=[greet, Shop().price, len],
        output=list[User],
        middleware=[Retry()],
        checkpointer=MemoryCheckpointer(),
    )
    await agent.send("Go", deps="Ada")  # wrong
    async with agent.run("Go", deps=User("Ada")) as run:
        async for event in run:
            if event.type == "tool_use":
                assert_type(event.call, ToolCall)
                print(event.text)  # wrong
        assert_type((await run.result()).output, list[User])


class LacksAParameter:
    async def wrap_tool_call(self, call: ToolCall, call_next: NextToolCall) -> ToolOutcome:
        return await call_next(call)


class SwapsParameters:
    def on_event(self, event: Event, ctx: Context) -> None: ...


class ReturnsNothing:
    async def wrap_model_call(self, ctx: Context, request: TurnRequest, go: NextModelCall) -> None:
        await go(request)


class ReturnsAVerdict:
    def before_tool(self, ctx: ToolContext, call: ToolCall) -> bool:
        return False


class WrapsWithoutAsync:
    def wrap_model_call(self, ctx: Context, request: TurnRequest, go: object) -> ModelResponse:
        raise NotImplementedError


class WatchesWithAsync:
    async def on_event(self, ctx: Context, event: Event) -> None: ...


class Misspelt:
    def before_models(self, ctx: Context) -> None: ...


class OneOfTwoHooks(BaseMiddleware[User]):
    def before_agent(self, ctx: Context[User]) -> None: ...
    def before_model(self) -> None: ...  # wrong


class OtherDepsInAHook(BaseMiddleware[User]):
    def before_agent(self, ctx: Context[Database]) -> None: ...  # wrong


def wrong_hooks() -> None:
    Agent(model, middleware=[LacksAParameter()])  # wrong
    Agent(model, middleware=[SwapsParameters()])  # wrong
    Agent(model, middleware=[Retry(), ReturnsNothing()])  # wrong
    Agent(model, middleware=[ReturnsAVerdict()])  # wrong
    Agent(model, middleware=[WrapsWithoutAsync()])  # wrong
    Agent(model, middleware=[WatchesWithAsync()])  # wrong
    Agent(model, middleware=[Misspelt()])  # wrong
    Agent(model, middleware=[Retry])  # wrong


async def wrong_deps(agent: Agent[Database], child: Agent[User], ctx: ToolContext[int]) -> None:
    Agent(model, tools=[greet], deps_type=Database)  # wrong
    Agent(model, tools=[echo, len, greet, query], deps_type=User)  # wrong
    Agent(model, tools=[query], middleware=[Retry()], deps_type=User)  # wrong
    Agent(model, tools=[Shop().buy], deps_type=Database)  # wrong
    Agent(model, tools=[Handwritten()], deps_type=Database)  # wrong
    Agent(model, tools=[UserTools()], deps_type=Database)  # wrong
    Agent(model, tools=[child.as_tool("a", "b")], deps_type=Database)  # wrong
    Agent(model, middleware=[Gate()], deps_type=Database)  # wrong
    Agent(model, middleware=[Retry(), Gate()], deps_type=Database)  # wrong
    Agent(model, tools=[echo], middleware=[Inherits()], deps_type=Database)  # wrong
    Agent(model, system=system, deps_type=Database)  # wrong
    Agent[User](model, tools=[echo, query], middleware=[Retry()])  # wrong
    agent.variant(middleware=[Retry(), Gate()], checkpointer=None)  # wrong
    await child.delegate(ctx, "Go", name="child")  # wrong
    await Agent(model, deps_type=User).send("Go", deps=5)  # wrong
    await Agent(model, tools=[greet]).send("Go", deps=5)  # wrong
    mixed = Agent(model, tools=[echo, greet], middleware=[Retry()], deps_type=User)
    await mixed.send("Go", deps=5)  # wrong


async def wrong_output() -> Agent[Any, int]:
    print((await Agent(model, output=User).send("Go")).output.age)  # wrong
    print(Agent(model).send_sync("Go").output + 1)  # wrong
    print(Agent(model, output=User | None).send_sync("Go").output.name)  # wrong
    return Agent(model, output=User)  # wrong


async def structured_output(model: FakeProvider) -> None:
    native = Structured(list[int], by="native", validator=lambda ctx, numbers: numbers[:1])
    assert_type(Agent(model, output=native).send_sync("Go").output, list[int])
    either = await Agent(model).send("Go", output=Structured(int | str, by="prompt"))
    assert_type(either.output, int | str)
    assert_type(Agent(model, output=Structured({"type": "array"})).send_sync("Go").output, Any)
