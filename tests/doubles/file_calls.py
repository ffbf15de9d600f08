"""Counting the calls that reach a file system's metadata server, and making them as slow as they are on Lustre."""

import io
import os
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_CALLS = ("stat", "lstat", "listdir", "scandir", "open", "link", "unlink", "rename", "replace", "mkdir", "rmdir")


@contextmanager
def file_calls(folder, seconds=0):
    """Yield a list that gets the path of each call below the folder."""
    calls = []

    def counted(function):
        def call(path, *arguments, **options):
            if str(path).startswith(str(folder)):
                calls.append(path)
                time.sleep(seconds)
            return function(path, *arguments, **options)

        return call

    with ExitStack() as stack:
        for module, name in ((io, "open"), *((os, name) for name in _CALLS)):
            stack.enter_context(patch.object(module, name, counted(getattr(module, name))))
        yield calls
