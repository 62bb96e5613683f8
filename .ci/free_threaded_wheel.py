"""A build hook that leaves islpy out when sparsenb is installed on free-threaded Python.

islpy has no wheel for that build, and no marker in a requirement can tell the two builds apart.
"""

import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FreeThreadedWheel(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            required = self.metadata.core.dependencies
            required[:] = [each for each in required if not each.startswith("islpy")]
            build_data["infer_tag"] = True  # so that no other Python takes this wheel
