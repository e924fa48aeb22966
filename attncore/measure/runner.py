"""A prepared backend as the one callable that is both checked and timed."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from attncore.backends.base import Layout, Prepared, Tensors, refuse_if
from attncore.measure.placement import Placement
from attncore.measure.turns import Wrong
from attncore.measure.values import Results

_GATE_CYCLES, _LONG_GATE_CYCLES = 3_000_000, 50_000_000  # about 1.5 and 25 ms


class Runner:
    def __init__(self, prepared: Prepared, t: Tensors, layout: Layout, place: Placement) -> None:
        self.prepared, self.layout, self.place, self.case = prepared, layout, place, place.case
        self._t = t
        self._leaves = (t.q, t.k, t.v) if t.qkv is None else (t.qkv,)
        self._do = place.output_gradient(layout) if self.case.backward else None
        self._out: Tensor | None = None  # the forward pass that `bwd` goes back through
        self._gate_cycles = _GATE_CYCLES
        self.last_call_s = 0.0  # of the last check that was not gated

    def arm(self) -> Callable[[], Any]:
        """The call to time, with nothing around it. For `bwd` this runs the forward pass."""
        self.disarm()
        if self.case.phase == "fwd":
            return self.prepared.call
        if self.case.phase == "fwd_bwd":
            return lambda: self._backward(self.prepared.call(), retain=False)
        out = self._out = self.prepared.call()
        return lambda: self._backward(out, retain=True)

    def disarm(self) -> None:
        self._out = None

    def results(self, gated: bool = True, forward_only: bool = False) -> Results:
        """One checked call. Gated, the inputs are right only once the current stream gets there,
        and the results are copied at once, so work on another stream comes out wrong."""
        self.disarm()
        self.last_call_s = 0.0
        out = self._checked_call(self.prepared.call, self._t.q, gated)
        results = self._take({"out": out})
        if self._do is not None and not forward_only:
            refuse_if(not out.requires_grad, "its output has no backward pass")
            backward = partial(self._backward, out, retain=self.case.phase == "bwd")
            gradients = self.named(self._checked_call(backward, self._do, gated))
            results |= self._take(gradients)
            self.spoil(gradients)
        self.spoil({"out": out})
        if not self.place.unchanged():
            raise Wrong("it changes its inputs, so it was not timed")
        return results

    def named(self, returned: Any) -> dict[str, Any]:
        """What the timed call returned, by name."""
        if self.case.phase == "fwd":
            return {"out": returned}
        if self._t.qkv is not None and returned[0] is not None:
            returned = returned[0].unbind(-3)
        return dict(zip(("dq", "dk", "dv"), returned, strict=False))

    def spoil(self, named: dict[str, Tensor]) -> None:
        """So that a later call cannot pass by leaving old results in place."""
        for x in named.values():
            if not self.place.holds(x) and 0 not in x.stride():
                x.data.fill_(torch.nan)

    def _backward(self, out: Tensor, retain: bool) -> tuple[Tensor, ...]:
        return torch.autograd.grad(out, self._leaves, self._do, retain, allow_unused=True)

    def _take(self, named: dict[str, Any]) -> Results:
        likes = {"out": self._t.q, "dq": self._t.q, "dk": self._t.k, "dv": self._t.v}
        for name, x in named.items():
            _check_form("its output" if name == "out" else f"d{name[1].upper()}", x, likes[name])
        return {n: self.place.take(x, self.layout, n in ("dk", "dv")) for n, x in named.items()}

    def _checked_call(self, call: Callable[[], Any], gated_input: Tensor, gated: bool) -> Any:
        self._spoil_free_memory()
        if gated and gated_input.is_cuda:
            gated_input.data.neg_()
            torch.cuda.synchronize()
            torch.cuda._sleep(self._gate_cycles)
            gated_input.data.neg_()
            opened = torch.cuda.current_stream().record_event()
            returned = call()
            if opened.query():  # the host was too slow for a race to show
                self._gate_cycles = _LONG_GATE_CYCLES
            return returned
        began = perf_counter()
        returned = call()
        if gated_input.is_cuda:
            torch.cuda.synchronize()
        self.last_call_s += perf_counter() - began
        return returned

    def _spoil_free_memory(self) -> None:
        """`torch.empty` would otherwise hand out the block that held the last right answer."""
        t = self._t
        likes = (t.q, t.q, t.k, t.v) if self.case.backward else (t.q, t.q)
        blocks = [x.new_full(x.shape, torch.nan) for x in likes]
        del blocks


def _check_form(name: str, x: object, like: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise Wrong(
            f"{name} is {'missing' if x is None else f'a {type(x).__name__}'}, not a tensor"
        )
    for what in ("shape", "dtype", "device"):
        got, wanted = getattr(x, what), getattr(like, what)
        if got != wanted:
            got, wanted = (list(got), list(wanted)) if what == "shape" else (got, wanted)
            raise Wrong(f"{name} has {what} {got}, not {wanted}")
