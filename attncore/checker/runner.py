"""A prepared backend as the one callable that is both checked and timed."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from attncore.backends.load import Adapter
from attncore.cases.case import Case
from attncore.checker.error_map import SUBJECTS
from attncore.checker.inputs import Outputs
from attncore.checker.lse import in_nats, output_and_lse
from attncore.checker.placement import Placement

_GATE_CYCLES, _LONG_GATE_CYCLES = 3_000_000, 50_000_000  # about 1.5 and 25 ms


class Misbehaved(Exception):
    """A backend did something that makes timing it pointless, or unsafe for the others."""


class Runner:
    def __init__(self, case: Case, adapter: Adapter, placement: Placement) -> None:
        self.case, self.placement = case, placement
        self._tensors = tensors = placement.tensors(case)
        began = perf_counter()
        self.prepared = adapter.prepare(tensors)
        synchronise(placement.device)
        self.prepare_s = perf_counter() - began
        self.last_call_s = 0.0  # of the last check that was not gated
        self._leaves = [tensors.q, tensors.k, tensors.v] if tensors.qkv is None else [tensors.qkv]
        self._leaves += [x for x in (tensors.sinks, tensors.sinks_in_dtype) if x is not None]
        self._do = placement.output_gradient() if case.backward else None
        self._out: Tensor | None = None  # the forward pass that `bwd` goes back through
        self._gate_cycles = _GATE_CYCLES

    def arm(self) -> Callable[[], Any]:
        """Returns the bare call to time. For `bwd` this runs the forward pass."""
        self.disarm()
        if self.case.phase == "fwd":
            return self.prepared.call
        if self.case.phase == "fwd_bwd":
            return lambda: self._backward(self._forward(), retain=False)
        out = self._out = self._forward()
        return lambda: self._backward(out, retain=True)

    def disarm(self) -> None:
        self._out = None

    def outputs(self, gated: bool = True, forward_only: bool = False) -> Outputs:
        """Makes one call to be checked.

        When it is gated, the inputs are right only once the current stream gets there, and the
        results are copied at once, so work on another stream comes out wrong.
        """
        self.disarm()
        self.last_call_s = 0.0
        q = self._tensors.q if self._tensors.q_fp8 is None else self._tensors.q_fp8
        out, lse = output_and_lse(self._checked_call(self.prepared.call, q, gated))
        outputs = self._take({"out": out})
        if lse is not None:
            outputs["lse"] = self._take_lse(lse)
        if self._do is not None and not forward_only:
            if not out.requires_grad:
                raise NotImplementedError("its output has no backward pass")
            backward = partial(self._backward, out, retain=self.case.phase == "bwd")
            gradients = self.named(self._checked_call(backward, self._do, gated))
            outputs |= self._take(gradients)
            self.poison(gradients)
        self.poison({"out": out} if lse is None else {"out": out, "lse": lse})
        if not self.placement.unchanged():
            raise Misbehaved("it changes its inputs, so it was not timed")
        return outputs

    def named(self, returned: Any) -> dict[str, Any]:
        """What the timed call returned, by name."""
        if self.case.phase == "fwd":
            return {"out": output_and_lse(returned)[0]}
        of_sinks = {}
        if self.case.sinks:
            *returned, in_fp32, in_dtype = returned  # a kernel takes the sinks in one of the two
            gradient = in_dtype if in_fp32 is None else in_fp32
            of_sinks["dsinks"] = None if gradient is None else gradient[None, :, None]
        if self._tensors.qkv is not None and returned[0] is not None:
            returned = returned[0].unbind(-3)
        return dict(zip(("dq", "dk", "dv"), returned, strict=False)) | of_sinks

    def poison(self, named: dict[str, Tensor]) -> None:
        """Fills results with NaN, so that a later call cannot pass by leaving them in place."""
        for x in named.values():
            if not self.placement.holds(x) and 0 not in x.stride():
                x.data.fill_(torch.nan)

    def _forward(self) -> Any:
        return output_and_lse(self.prepared.call())[0]

    def _backward(self, out: Tensor, retain: bool) -> tuple[Tensor, ...]:
        return torch.autograd.grad(out, self._leaves, self._do, retain, allow_unused=True)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        tensors = self._tensors
        gradients = {"dq": tensors.q.shape, "dk": tensors.k.shape, "dv": tensors.v.shape}
        return {"out": tensors.output_shape} | (gradients if self.case.backward else {})

    def check_forms(self, named: dict[str, Any]) -> None:
        shapes = self._shapes()
        for name, x in named.items():
            subject = "its output" if name == "out" else SUBJECTS[name]
            if x is None:
                raise Misbehaved(f"{subject} is missing")
            if name != "dsinks":  # autograd has given it the form of the sinks
                _check_form(subject, x, shapes[name], self._tensors.q.dtype, self.placement.device)

    def _take(self, named: dict[str, Any]) -> Outputs:
        self.check_forms(named)
        return {name: self.placement.take(name, x) for name, x in named.items()}

    def _take_lse(self, lse: Any) -> Tensor:
        """It is [batch, heads, seq] whatever the layout of Q, or [heads, tokens] if Q is packed."""
        q, heads_first = self._tensors.q, self.placement.layout.order == "bhsd"
        shape = (q if heads_first else q.transpose(-3, -2)).shape[:-1]
        _check_form("its log-sum-exp", lse, shape, torch.float32, q.device)
        like_q = lse[..., None] if heads_first else lse[..., None].transpose(-3, -2)
        return in_nats(self.case, self.placement.take("lse", like_q), self.prepared.lse_base)

    def _checked_call(self, call: Callable[[], Any], gated_input: Tensor, gated: bool) -> Any:
        self._poison_free_memory()
        if gated and gated_input.is_cuda:
            _negate(gated_input)
            torch.cuda.synchronize()
            torch.cuda._sleep(self._gate_cycles)
            _negate(gated_input)
            opened = torch.cuda.current_stream().record_event()
            returned = call()
            if opened.query():  # the host was too slow for a race to show
                self._gate_cycles = _LONG_GATE_CYCLES
            return returned
        began = perf_counter()
        returned = call()
        synchronise(gated_input.device)
        self.last_call_s += perf_counter() - began
        return returned

    def _poison_free_memory(self) -> None:
        """`torch.empty` would otherwise hand out the block that held the last right answer."""
        shapes = (self._tensors.output_shape, *self._shapes().values())
        blocks = [self._tensors.q.new_full(shape, torch.nan) for shape in shapes]
        del blocks


def _negate(x: Tensor) -> None:
    if x.element_size() == 1:  # FP8 has no arithmetic, so its sign bit is flipped
        x.data.view(torch.uint8).bitwise_xor_(0x80)
    else:
        x.data.neg_()


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def _check_form(
    subject: str, x: object, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    if not isinstance(x, Tensor):
        raise Misbehaved(f"{subject} is a {type(x).__name__}, not a tensor")
    if type(x) not in (Tensor, torch.nn.Parameter):
        # Such a class can put off the work until its values are read, after the clock has stopped.
        raise Misbehaved(f"{subject} is a {type(x).__name__}, not a plain tensor")
    for what, got, wanted in (
        ("shape", list(x.shape), list(shape)),
        ("dtype", x.dtype, dtype),
        ("device", x.device, device),
    ):
        if got != wanted:
            raise Misbehaved(f"{subject} has {what} {got}, not {wanted}")
