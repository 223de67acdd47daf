"""Finding the libraries in the makers' wheels, and preparing for them."""

import os
import sys

from umiak import _native


def search_import_path() -> None:
    """Makes the back ends look wherever Python itself would find an installed wheel."""
    for folder in sys.path:
        # Not the working folder or a script's: a model's download must not be able to supply a library.
        if os.path.basename(folder) in ("site-packages", "dist-packages"):
            _native.add_package_folder(folder)
    # `pip install --target` puts the wheels beside this one, in a folder of any name.
    _native.add_package_folder(os.path.dirname(os.path.dirname(__file__)))


def turn_telemetry_off() -> None:
    """ONNX Runtime starts a thread for it, whatever its interface is told, and a forked child then cannot exit."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
