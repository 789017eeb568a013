"""How a result's `state` and `hess_inv` pickle: as plain data, which names one function that will always be here."""

import copyreg
import sys
from types import ModuleType
from typing import Any

from scipy_nesterov.curvature.limited_memory import InverseHessian, LimitedMemory
from scipy_nesterov.methods.shaped import Layout, ShapedPreconditioner
from scipy_nesterov.stored.archive import upgraded
from scipy_nesterov.stored.snapshot import FORMAT, PAIRS, Fields, Snapshot, checked


def unpickle(kind: str, version: int, fields: Fields) -> Any:
    """Users' pickles refer to this by name. Never move it, or change its signature."""
    if kind == "shaped":
        return ShapedPreconditioner(Layout(fields["shape"], fields["is_complex"]), fields["product"])
    try:
        fields = upgraded(version, fields)
        if kind == "state":
            return Snapshot.of(fields)
        return InverseHessian(LimitedMemory.of(checked(fields, PAIRS), fields.get("preconditioner")))
    except ValueError as error:
        raise ValueError(f"A pickled result's `{kind}` cannot be opened: {error}.") from error


def _with_preconditioner(store: LimitedMemory) -> Fields:
    return store.core() | ({"preconditioner": store.h0.given.preconditioner} if store.h0.given else {})


copyreg.pickle(Snapshot, lambda state: (unpickle, ("state", FORMAT, state.fields())))
copyreg.pickle(InverseHessian, lambda operator: (unpickle, ("hess_inv", FORMAT, _with_preconditioner(operator.store))))
copyreg.pickle(
    ShapedPreconditioner, lambda given: (unpickle, ("shaped", FORMAT, vars(given.layout) | {"product": given.product}))
)


class _Attributes:
    """Receives the attributes of an object that release 0.1.0 pickled."""


class _Snapshot1:
    def __setstate__(self, state: Fields) -> None:
        _become(self, unpickle("state", 1, state["data"]))


class _InverseHessian1:
    def __setstate__(self, state: Fields) -> None:
        store = vars(state["_store"])
        old = {f"step.store.{name}": value for name, value in store.items()}
        old |= {f"step.store.h0.{name}": value for name, value in vars(store["h0"]).items()}
        _become(self, unpickle("hess_inv", 1, old))


def _become(placeholder: object, modern: object) -> None:
    placeholder.__class__ = type(modern)
    vars(placeholder).update(vars(modern))


# Release 0.1.0 pickled its own classes, so their names must still lead somewhere.
_RETIRED: dict[str, dict[str, type]] = {
    "run.state": {"Snapshot": _Snapshot1},
    "steps.limited_memory": {"InverseHessian": _InverseHessian1, "LimitedMemory": _Attributes},
    "steps.diagonal": {"Diagonal": _Attributes},
}
for _name, _classes in _RETIRED.items():
    _module = sys.modules[f"scipy_nesterov.{_name}"] = ModuleType(f"scipy_nesterov.{_name}")
    vars(_module).update(_classes)
