"""Makes `import paddle` give Umiak's stand-in for Paddle Inference, wherever Paddle is not installed.

No file is called `paddle`, so Paddle's are never overwritten. Python imports this module as it starts, through
`umiak_paddle.pth`, so it does nothing but add a finder.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing `typing` would slow every program's start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "paddle" or not self._stands_in(name):
            return None
        from importlib.machinery import ModuleSpec

        if name != "paddle":
            from umiak_paddle._modules import ensure_module_exists

            ensure_module_exists(name)
        return ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]

    def _stands_in(self, name: str) -> bool:
        if name != "paddle":
            return getattr(sys.modules.get("paddle"), "__loader__", None) is self
        others = (x for x in sys.meta_path if not isinstance(x, _Finder) and hasattr(x, "find_spec"))
        # A folder without `__init__.py` has no origin. Uninstalling Paddle can leave one behind.
        return not any(getattr(finder.find_spec(name, None), "origin", None) for finder in others)

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        from umiak_paddle._modules import fill

        fill(module)


sys.meta_path.insert(0, _Finder())
