"""A run as plain numbers and arrays, in format 2.

The core is what any release must be able to go on from. Its keys are named for the mathematics and never change
without a new format. The extras are whatever else one revision of the algorithms needs to go on bit for bit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from scipy_nesterov.vectors import Point, Vector

Fields: TypeAlias = dict[str, Any]

FORMAT = 2
REVISION = 1  # raise it with any change to the path that a run takes, or to a `saved` attribute
NOTHING = np.empty(0)

# A key holds a type, or an array of floats of this shape. "n?" is n, or 0 where there is nothing to hold.
_RUN: Fields = {
    "method": str,
    "float32": bool,
    "gradient": str,  # "jac", or the options that set the differences
    "lower": ("n?",),
    "upper": ("n?",),
    "start.checksum": int,
    "start.f": float,
    "point.x": ("n",),
    "point.f": float,
    "point.jac": ("n",),
    "best.x": ("n",),
    "best.f": float,
    "best.jac": ("n",),
    "nit": int,
    "nfev": int,
    "ngev": int,
    "finished": bool,
    "history": ("rows", 6),
    # Where the next step starts, if the momentum has carried that away from the point.
    "momentum.origin.x": ("n?",),
    "momentum.origin.f": float,
    "momentum.origin.jac": ("n?",),
}
PAIRS: Fields = {
    "curvature.s": ("m", "n"),  # a ring of pairs with sᵀy = 1
    "curvature.y": ("m", "n"),
    "curvature.newest": int,
    "curvature.r_inverse": ("m", "m"),
    "curvature.scale": float,  # H0 = scale · P
    "curvature.diagonal": ("n",),  # P, if there is no model
    "curvature.model": str,  # its kind and its shapes, in JSON
    "curvature.parameters": ("k",),
}
_MATRIX: Fields = {"curvature.upper": ("n", "n"), "curvature.scale": float, "curvature.learned": bool}
_DIRECTION: Fields = {"momentum.direction": ("n?",)}
# Under constraints, the point, its value and the curvature are those of the subproblem: the augmented Lagrangian.
_CONSTRAINTS: Fields = {
    "constraints.multipliers": ("c",),
    "constraints.penalties": ("c",),
    "constraints.x": ("n",),  # the point that the run would report
    "constraints.history": ("rows",),  # its column of `maxcv`
}
_FAMILIES: dict[str, Fields] = {
    **dict.fromkeys(("lmoq", "lnaq", "lbfgs"), PAIRS | {"momentum.theta": float}),
    **dict.fromkeys(("moq", "naq", "bfgs"), _MATRIX | {"momentum.theta": float}),
    **dict.fromkeys(("mag", "lag", "lagp"), _DIRECTION),
    "slagp": _DIRECTION | {"generator.seed": int, "generator.position": int},
}


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """What `resume` needs of a run. `extra` is empty unless this revision wrote it."""

    core: Fields
    extra: Fields

    def __repr__(self) -> str:
        return f"<state of {self.core['method']}, for `resume`>"

    def at(self, x: Vector) -> "Snapshot":
        """For a warm start from x: a run that resumes this keeps only the curvature."""
        return Snapshot(self.core | {"point.x": x, "point.f": np.nan, "finished": False}, self.extra)

    def fields(self) -> Fields:
        """Everything, under one set of keys."""
        extra = {f"extra.{key}": value for key, value in self.extra.items()}
        return self.core | extra | {"revision": REVISION, "extras": len(extra)}

    @classmethod
    def of(cls, fields: Fields) -> "Snapshot":
        """The inverse of `fields`, which refuses a core that is not whole."""
        family = _FAMILIES.get(str(fields.get("method")).removesuffix(" (paper)"), {})
        core = checked(fields, _RUN | family | (_CONSTRAINTS if fields.keys() & _CONSTRAINTS else {}))
        multipliers, penalties = (core.get(f"constraints.{key}", NOTHING) for key in ("multipliers", "penalties"))
        if not (np.isfinite(multipliers).all() and np.all(penalties > 0)):
            raise ValueError("its multipliers must be finite, and its penalties positive")
        extra = {key.removeprefix("extra."): value for key, value in fields.items() if key.startswith("extra.")}
        usable = fields.get("revision") == REVISION and fields.get("extras") == len(extra)
        return cls(core, extra if usable else {})


def checked(fields: Fields, layout: Fields) -> Fields:
    """The fields that the layout names, each of which must be there in its right form."""
    sizes: dict[str, int] = {}
    for key in sorted(layout, key=lambda key: key != "point.x"):  # which sets n
        if key not in fields:
            raise ValueError(f"it lacks `{key}`")
        value, form = fields[key], layout[key]
        if not (isinstance(value, form) if isinstance(form, type) else _has_shape(value, form, sizes)):
            raise ValueError(f"its `{key}` has the wrong type or shape")
    return {key: fields[key] for key in layout}


def _has_shape(value: Any, shape: tuple[str | int, ...], sizes: dict[str, int]) -> bool:
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim == len(shape)):
        return False
    return all(
        (name == "n?" and not size) or size == (name if isinstance(name, int) else sizes.setdefault(name[0], size))
        for name, size in zip(shape, value.shape, strict=True)
    )


def point_fields(key: str, point: Point | None) -> Fields:
    x, f, jac = (point.x, point.f, point.g if point.jac is None else point.jac) if point else (NOTHING, np.nan, NOTHING)
    return {f"{key}.x": x, f"{key}.f": f, f"{key}.jac": jac}


def read_point(fields: Fields, key: str) -> Point | None:
    x, f, jac = (fields[f"{key}.{name}"] for name in ("x", "f", "jac"))
    finite = np.isfinite(jac)
    return Point(x, f, np.where(finite, jac, 0.0), None if finite.all() else jac) if x.size else None


def extras(part: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The attributes that a part lists in `saved`, and so on for the parts among them. Arrays are not copied."""
    for name in part.saved:
        value = getattr(part, name)
        if isinstance(value, Point):
            yield from point_fields(path + name, value).items()
        elif hasattr(value, "saved"):
            yield from extras(value, f"{path}{name}.")
        elif value is not None:
            yield path + name, value


def restore(part: Any, extra: Fields, path: str = "") -> None:
    """The inverse of `extras`, unless there are none."""
    for name in part.saved if extra else ():
        key = path + name
        if key in extra:
            value = extra[key]
            setattr(part, name, value.copy(order="K") if isinstance(value, np.ndarray) else value)
        elif f"{key}.jac" in extra:
            setattr(part, name, read_point(extra, key))
        elif hasattr(inner := getattr(part, name), "saved"):
            restore(inner, extra, f"{key}.")
        else:
            setattr(part, name, None)
