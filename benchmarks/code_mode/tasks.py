"""The tasks, each with its shortest transcript both ways. Plain calls go in parallel."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.code_mode.company import Company
from lite_agent import ToolCall
from lite_agent.testing import call


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    plain: list[list[ToolCall]]
    """The calls of each turn."""
    code: str
    answer: str
    """What the answer must hold."""
    effects: list[tuple] = field(default_factory=list)
    only: Callable[[Company], list] | None = None
    """The agent's tools, if it has not all 30."""


def each(tool: str, key: str, values: list[str]) -> list[ToolCall]:
    return [call(tool, **{key: value}) for value in dict.fromkeys(values)]


def revenue(data: Company) -> Task:
    totals: Counter[str] = Counter()
    for order in data.list_orders("shipped"):
        totals[data.get_customer(order.customer_id).city] += order.total
    return Task(
        "Join and sum",
        "Which city has the highest total of shipped orders?",
        [[call("list_orders", status="shipped"), call("list_customers")]],
        """city = {c["id"]: c["city"] for c in await list_customers()}
totals = {}
for o in await list_orders("shipped"):
    name = city[o["customer_id"]]
    totals[name] = totals.get(name, 0) + o["total"]
print(max(totals, key=lambda name: totals[name]))""",
        totals.most_common(1)[0][0],
    )


def reminders(data: Company) -> Task:
    late = [it for it in data.list_invoices() if it.days_overdue > 30]
    sent = [(it.id, data.get_customer(it.customer_id).email) for it in late]
    return Task(
        "Filter, look up, act",
        "Send a reminder of every invoice that is over 30 days overdue. How many were there?",
        [
            [call("list_invoices")],
            each("get_customer", "id", [it.customer_id for it in late]),
            [call("send_reminder", invoice_id=id, email=email) for id, email in sent],
        ],
        """late = [i for i in await list_invoices() if i["days_overdue"] > 30]
for i in late:
    await send_reminder(i["id"], (await get_customer(i["customer_id"]))["email"])
print(len(late))""",
        str(len(late)),
        [("remind", *it) for it in sent],
    )


def restock(data: Company) -> Task:
    skus = [it.sku for it in data.list_products()]
    low = {sku: 15 - data.get_stock(sku) for sku in skus if data.get_stock(sku) < 15}
    return Task(
        "Fan out, act",
        "Reorder every product with under 15 units, up to 15. How many units did you order?",
        [
            [call("list_products")],
            each("get_stock", "sku", skus),
            [call("reorder", sku=sku, quantity=quantity) for sku, quantity in low.items()],
        ],
        """total = 0
for p in await list_products():
    lacking = 15 - await get_stock(p["sku"])
    if lacking > 0:
        await reorder(p["sku"], lacking)
        total += lacking
print(total)""",
        str(sum(low.values())),
        [("reorder", *it) for it in low.items()],
    )


def escalate(data: Company) -> Task:
    gold = [it.id for it in data.list_tickets() if data.get_customer(it.customer_id).tier == "gold"]
    return Task(
        "Join, act",
        "Give high priority to the tickets of gold customers. How many are there?",
        [
            [call("list_tickets"), call("list_customers")],
            [call("set_priority", id=id, priority="high") for id in gold],
        ],
        """gold = [c["id"] for c in await list_customers() if c["tier"] == "gold"]
ids = [t["id"] for t in await list_tickets() if t["customer_id"] in gold]
await asyncio.gather(*[set_priority(id, "high") for id in ids])
print(len(ids))""",
        str(len(gold)),
        [("priority", id, "high") for id in gold],
    )


def chain(data: Company) -> Task:
    ticket = next(it for it in data.list_tickets() if data.list_orders(None, it.customer_id))
    largest = max(data.list_orders(None, ticket.customer_id), key=lambda it: it.total)
    supplier = data.get_product(largest.sku).supplier
    return Task(
        "A chain of four",
        f"Find the largest order of the customer of ticket {ticket.id}, post the supplier of its "
        "product in the channel quality, and tell me the supplier.",
        [
            [call("get_ticket", id=ticket.id)],
            [call("list_orders", customer_id=ticket.customer_id)],
            [call("get_product", sku=largest.sku)],
            [call("post_message", channel="quality", text=supplier)],
        ],
        f"""ticket = await get_ticket("{ticket.id}")
orders = await list_orders(customer_id=ticket["customer_id"])
product = await get_product(max(orders, key=lambda o: o["total"])["sku"])
await post_message("quality", product["supplier"])
print(product["supplier"])""",
        supplier,
        [("post", "quality")],
    )


def single(data: Company) -> Task:
    return Task(
        "One call, one tool",
        "How many units of p3 are in stock?",
        [[call("get_stock", sku="p3")]],
        'print(await get_stock("p3"))',
        str(data.get_stock("p3")),
        only=lambda company: [company.get_stock],
    )


TASKS = [make(Company()) for make in (revenue, reminders, restock, escalate, chain, single)]
