"""The views that have controls of their own. A panel is made when its view is first opened."""

from sparsenb.explorer.code_panel import CodePanel
from sparsenb.explorer.compare_panel import ComparePanel
from sparsenb.explorer.panel import Panel
from sparsenb.explorer.reduce_panel import ReducePanel
from sparsenb.explorer.step_panel import StepPanel

PANELS: dict[str, type[Panel]] = {
    "Code": CodePanel,
    "Compare": ComparePanel,
    "Reduce": ReducePanel,
    "Step": StepPanel,
}
