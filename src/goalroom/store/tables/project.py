from goalroom.core.cas import Receipt
from goalroom.core.seats import Seat
from goalroom.core.settings import Settings
from goalroom.store.table import Table

SEATS = Table("seats", Seat, ("name",), ("role", "agent", "parent"))
SETTINGS = Table("settings", Settings, ("id",))
RECEIPTS = Table("receipts", Receipt, ("mutation_id",))
