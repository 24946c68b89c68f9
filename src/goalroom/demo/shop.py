"""The small program that the demo's team works on, at each stage."""

START = {
    "README.md": "# Corner shop\n",
    "prices.py": "def total(cents, discount_percent=0):\n    raise NotImplementedError\n",
    "receipt.py": "def money(cents):\n    raise NotImplementedError\n",
    "test_prices.py": """\
import unittest

from prices import total


class Total(unittest.TestCase):
    def test_adds_up(self):
        self.assertEqual(total([250, 150]), 400)

    def test_takes_off_the_discount(self):
        self.assertEqual(total([250, 150], discount_percent=10), 360)
""",
    "test_receipt.py": """\
import unittest

from receipt import money


class Money(unittest.TestCase):
    def test_shows_two_decimals(self):
        self.assertEqual(money(1205), "$12.05")
""",
}

HASTY_PRICES = "def total(cents, discount_percent=0):\n    return sum(cents)\n"
PRICES = "def total(cents, discount_percent=0):\n    return sum(cents) * (100 - discount_percent) // 100\n"
RECEIPT = 'def money(cents):\n    return f"${cents // 100}.{cents % 100:02}"\n'
LATE_README = "# Corner shop\n\nPrices are whole cents.\n"
