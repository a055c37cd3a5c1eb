"""Python imports this as it starts. It must do no harm even on Python 2."""

import os
import sys

_folder = os.path.dirname(__file__)
try:
    if sys.version_info >= (3, 6):
        __import__("_lowtide_start").start()
finally:
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    # Import the sitecustomize that this one shadows. If there is none, Python ignores the
    # ImportError, as it would have without this file.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")
