"""Several coding agents, one goal, one git repository: done means verified."""

TYPE_CHECKING = False  # Not from `typing`: every hook imports this module, and must start fast.

__all__ = ["Goalroom", "Refusal"]

if TYPE_CHECKING:
    from goalroom.api import Goalroom, Refusal
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(name)
        from goalroom import api

        return getattr(api, name)
