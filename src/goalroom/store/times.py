"""The store's times, which are epoch milliseconds, as text for other programs."""

import time


def timestamp(at_ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at_ms // 1000)) + f".{at_ms % 1000:03}Z"
