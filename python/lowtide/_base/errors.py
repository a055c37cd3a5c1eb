"""The error that the adapters raise. It is here so that catching it loads none of them."""


class AdapterError(RuntimeError):
    """lowtide cannot become a framework's allocator. The message names the cause and the fix."""

    __module__ = "lowtide"
