"""A made-up company's back office: 30 tools over seeded data."""

from dataclasses import dataclass
from random import Random
from typing import Literal

CITIES = ["Lisbon", "Oslo", "Lyon", "Graz", "Turin"]
NAMES = ["Ada", "Bo", "Cy", "Di", "Eli", "Fay", "Gus", "Hal", "Ivy", "Jo"]
GOODS = ["lamp", "desk", "chair", "shelf", "rug", "stool", "mirror", "clock"]
TOPICS = ["Parcel is late", "Wrong colour sent", "Invoice has an error", "A screw is missing"]


@dataclass
class Customer:
    id: str
    name: str
    email: str
    city: str
    tier: Literal["basic", "gold"]


@dataclass
class Order:
    id: str
    customer_id: str
    sku: str
    quantity: int
    total: int
    status: Literal["open", "shipped", "cancelled"]


@dataclass
class Product:
    sku: str
    name: str
    price: int
    supplier: str


@dataclass
class Invoice:
    id: str
    customer_id: str
    amount: int
    days_overdue: int


@dataclass
class Ticket:
    id: str
    customer_id: str
    subject: str
    priority: Literal["normal", "high"]


class Company:
    """Its public methods are the tools. `effects` is what has been done."""

    def __init__(self) -> None:
        pick = Random(0)
        self.effects: list[tuple] = []
        self._customers = {
            f"c{n}": Customer(
                f"c{n}",
                f"{NAMES[n % 10]} {'Berg' if n < 10 else 'Costa'}",
                f"customer{n}@example.com",
                pick.choice(CITIES),
                pick.choice(["basic", "basic", "gold"]),
            )
            for n in range(20)
        }
        self._products = {
            f"p{n}": Product(f"p{n}", name, pick.randrange(20, 300), f"supplier{n % 3}")
            for n, name in enumerate(GOODS)
        }
        self._stock = {sku: pick.randrange(25) for sku in self._products}
        people, self._orders = list(self._customers), {}
        for n in range(60):
            product, quantity = pick.choice(list(self._products.values())), pick.randrange(1, 5)
            status = pick.choice(["open", "shipped", "shipped", "cancelled"])
            self._orders[f"o{n}"] = Order(
                f"o{n}",
                pick.choice(people),
                product.sku,
                quantity,
                quantity * product.price,
                status,
            )
        self._invoices = {
            f"i{n}": Invoice(f"i{n}", pick.choice(people), pick.randrange(900), pick.randrange(45))
            for n in range(25)
        }
        self._tickets = {
            f"t{n}": Ticket(f"t{n}", pick.choice(people), pick.choice(TOPICS), "normal")
            for n in range(12)
        }

    def tools(self) -> list:
        names = [it for it in vars(Company) if not it.startswith("_") and it != "tools"]
        return [getattr(self, name) for name in names]

    def _did(self, *effect: object) -> str:
        self.effects.append(effect)
        return "ok"

    def list_customers(self, city: str | None = None) -> list[Customer]:
        """List customers, of one city or all."""
        return [it for it in self._customers.values() if city in (None, it.city)]

    def get_customer(self, id: str) -> Customer:
        """Get a customer."""
        return self._customers[id]

    def find_customer(self, name: str) -> list[Customer]:
        """Find customers by a part of their name."""
        return [it for it in self._customers.values() if name.lower() in it.name.lower()]

    def set_tier(self, id: str, tier: Literal["basic", "gold"]) -> str:
        """Change a customer's tier."""
        return self._did("tier", id, tier)

    def add_note(self, customer_id: str, text: str) -> str:
        """Add a note to a customer's record."""
        return self._did("note", customer_id)

    def list_orders(self, status: str | None = None, customer_id: str | None = None) -> list[Order]:
        """List orders. A status is open, shipped or cancelled."""
        found = [it for it in self._orders.values() if status in (None, it.status)]
        return [it for it in found if customer_id in (None, it.customer_id)]

    def get_order(self, id: str) -> Order:
        """Get an order."""
        return self._orders[id]

    def create_order(self, customer_id: str, sku: str, quantity: int) -> str:
        """Place an order for a customer."""
        return self._did("order", customer_id, sku, quantity)

    def cancel_order(self, id: str) -> str:
        """Cancel an open order."""
        return self._did("cancel", id)

    def ship_order(self, id: str) -> str:
        """Hand an order to the carrier."""
        return self._did("ship", id)

    def list_products(self) -> list[Product]:
        """List the catalogue."""
        return list(self._products.values())

    def get_product(self, sku: str) -> Product:
        """Get a product."""
        return self._products[sku]

    def set_price(self, sku: str, price: int) -> str:
        """Change a product's price, in euros."""
        return self._did("price", sku, price)

    def get_stock(self, sku: str) -> int:
        """Count the units of a product in the warehouse."""
        return self._stock[sku]

    def reorder(self, sku: str, quantity: int) -> str:
        """Buy units of a product from its supplier."""
        return self._did("reorder", sku, quantity)

    def list_invoices(self) -> list[Invoice]:
        """List the unpaid invoices."""
        return list(self._invoices.values())

    def get_invoice(self, id: str) -> Invoice:
        """Get an invoice."""
        return self._invoices[id]

    def mark_paid(self, id: str) -> str:
        """Record that an invoice was paid."""
        return self._did("paid", id)

    def refund(self, order_id: str, amount: int) -> str:
        """Pay back some of an order, in euros."""
        return self._did("refund", order_id, amount)

    def send_reminder(self, invoice_id: str, email: str) -> str:
        """Send the standard reminder of an invoice."""
        return self._did("remind", invoice_id, email)

    def list_tickets(self) -> list[Ticket]:
        """List the open support tickets."""
        return list(self._tickets.values())

    def get_ticket(self, id: str) -> Ticket:
        """Get a ticket."""
        return self._tickets[id]

    def set_priority(self, id: str, priority: Literal["normal", "high"]) -> str:
        """Change a ticket's priority."""
        return self._did("priority", id, priority)

    def close_ticket(self, id: str) -> str:
        """Close a ticket."""
        return self._did("close", id)

    def assign_ticket(self, id: str, agent: str) -> str:
        """Give a ticket to a support agent."""
        return self._did("assign", id, agent)

    def send_email(self, to: str, subject: str, body: str) -> str:
        """Send an email."""
        return self._did("email", to)

    def post_message(self, channel: str, text: str) -> str:
        """Post in the company's chat."""
        return self._did("post", channel)

    def book_meeting(self, title: str, day: str, emails: list[str]) -> str:
        """Book a meeting on a day, given as YYYY-MM-DD."""
        return self._did("meeting", day)

    def list_agents(self) -> list[str]:
        """Name the support agents."""
        return ["kim", "lee", "max"]

    def shipping_cost(self, city: str, quantity: int) -> int:
        """Quote a delivery, in euros."""
        return len(city) + 2 * quantity
