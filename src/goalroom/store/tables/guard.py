from goalroom.core.ownership.guard import Caution
from goalroom.store.table import Table

CAUTIONS = Table("cautions", Caution, ("seat", "peer", "path"))
