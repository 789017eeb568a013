"""Format 1, of release 0.1.0, whose keys were the paths of private attributes. This table is frozen."""

import numpy as np

from scipy_nesterov.stored.snapshot import NOTHING, Fields

# Each key of the core, and the old keys that can supply it, the better first.
SOURCES = {
    **{key: (key,) for key in ("method", "float32", "lower", "upper", "nit", "point.x", "point.f", "best.x", "best.f")},
    "point.jac": ("point.jac", "point.g"),
    "best.jac": ("best.jac", "best.g"),
    "start.f": ("stopping.first_f",),
    "nfev": ("objective.nfev",),
    "ngev": ("objective.ngev",),
    "history": ("history.table",),
    "curvature.s": ("step.store.s",),
    "curvature.y": ("step.store.y",),
    "curvature.newest": ("step.store.newest",),
    "curvature.r_inverse": ("step.store.r_inverse",),
    "curvature.upper": ("step.store.matrix",),
    "curvature.scale": ("step.store.h0.scale", "step.store.scale"),
    "momentum.origin.x": ("step.z.x", "step.origin.x"),
    "momentum.origin.f": ("step.z.f", "step.origin.f"),
    "momentum.origin.jac": ("step.z.g", "step.origin.g"),
    "momentum.theta": ("step.look_ahead.theta",),
    "momentum.direction": ("step.m",),
    "generator.seed": ("objective.seed",),
    "generator.position": ("objective.position",),
}
# For what format 1 left out when there was none, or never recorded.
DEFAULTS = {
    **dict.fromkeys(("lower", "upper", "momentum.origin.x", "momentum.origin.jac", "momentum.direction"), NOTHING),
    "momentum.origin.f": np.nan,
    "history": np.empty((0, 6)),
    "start.checksum": 0,
    "finished": False,
    "curvature.model": "",
    "curvature.parameters": NOTHING,
}
CLEAR_LEAD = 6.0  # above this score, H0 was the second row of its table


def upgrade(old: Fields) -> Fields:
    """The fields of format 2. Whatever `old` lacks is left out, to be refused by name."""
    fields = DEFAULTS | {new: old[key] for new, keys in SOURCES.items() for key in reversed(keys) if key in old}
    fields["gradient"] = "differences" if "objective.differences.central" in old else "jac"
    if {"step.store.h0.table", "step.store.h0.lead"} <= old.keys():
        fields["curvature.diagonal"] = old["step.store.h0.table"][int(old["step.store.h0.lead"] > CLEAR_LEAD)]
    if "step.store.empty" in old:
        fields["curvature.learned"] = not old["step.store.empty"]
    return fields
