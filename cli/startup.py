"""Loads the backend fast and quietly."""

import importlib
import logging
import os
import sys
import tempfile


def load_backend() -> None:
    """Imports keras_jump with oneDNN on. The user's own environment variables win."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # By default a process takes most of a GPU's memory at once, leaving none for the runs that it starts.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # TensorFlow prints some lines from C++ before it reads that level, so the descriptor itself is diverted.
    original = os.dup(2)
    with tempfile.TemporaryFile() as chatter:
        os.dup2(chatter.fileno(), 2)
        try:
            importlib.import_module("keras_jump")
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
            if not os.environ.get("TF_CONFIG"):  # A worker must join its cluster before any operation.
                importlib.import_module("keras").ops.zeros(1)  # The first one looks for GPUs.
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
