"""The `umiak` command."""

import sys

from umiak import _native


def main() -> int:
    return _native.main(["umiak", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
