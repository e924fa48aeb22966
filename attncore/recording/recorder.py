"""The course of one intercepted call: read it, run it unchanged, count it, await its backward."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch._C._autograd import _get_sequence_nr
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import is_fake
from torch.utils.checkpoint import _StopRecomputationError

from attncore.recording.call import Call
from attncore.recording.findings import COMPILED_ATTENTION, CUDA_GRAPHS, Findings
from attncore.recording.gpu_time import ATTENTION, RECORDER, GpuTime
from attncore.recording.reading import Reading, ReadOnce
from attncore.recording.tensors import TensorSaver

Function = Callable[..., Any]
Reader = Callable[..., Reading]  # takes the arguments of the function that it reads


class Recorder:
    def __init__(self, patches: ExitStack, findings: Findings, saver: TensorSaver | None) -> None:
        self.findings, self.saver = findings, saver
        self.patches = patches  # closing it leaves the libraries as they were
        self.gpu_time = GpuTime()
        self.read_once = ReadOnce()
        self.devices: set[torch.device] = set()
        self.active = True
        self._lock = threading.Lock()
        self._local = threading.local()
        # torch.compile must not take the recorder's own code for a part of the model. Unlike
        # torch.compiler.disable, this imports the compiler only at the first call.
        self.observe = _disable_dynamo(partial(self._observe))

    def wrap(self, through: str, function: Function, read: Reader) -> Function:
        """`function`, with its calls recorded. It still compiles without a graph break."""
        note_compiled = self.compile_notice()

        @wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                note_compiled()
                return function(*args, **kwargs)
            return self.observe(through, function, read, args, kwargs)

        return recorded

    def compile_notice(self) -> Callable[[], None]:
        """A function for code that is being traced to call. It leaves nothing in the graph."""

        def note_compiled() -> None:
            self.findings.notes.add(COMPILED_ATTENTION)

        return torch.compiler.assume_constant_result(note_compiled)  # type: ignore[no-any-return]

    def _observe(
        self,
        through: str,
        function: Function,
        read: Reader,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        q = next((x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)), None)
        # A call inside another, as transformers makes to SDPA, is a part of that one.
        is_inner = getattr(self._local, "in_call", False)
        if q is None or is_inner or not self.active or not self._computes(q):
            return function(*args, **kwargs)
        call = self._read(q, lambda: read(*args, **kwargs))
        self.devices.add(q.device)
        first_node = _get_sequence_nr()
        self._local.in_call = True
        try:
            with self.gpu_time.owned_by(ATTENTION, q.device):
                result = function(*args, **kwargs)
        except _StopRecomputationError:  # checkpointing has what it needs from this call
            self._count(through, call)
            raise
        finally:
            self._local.in_call = False
        self._count(through, call)
        output = result[0] if isinstance(result, tuple | list) else result
        if isinstance(output, Tensor) and output.grad_fn:
            self.gpu_time.follow_backward(output, first_node)
            if isinstance(call, Call):
                output.grad_fn.register_prehook(self._backward_counter(call))
        return result

    def _computes(self, q: Tensor) -> bool:
        """Whether the call runs now, and is not only traced or recorded for later."""
        if is_fake(q):
            self.findings.notes.add(COMPILED_ATTENTION)
            return False
        if q.is_cuda and torch.cuda.is_current_stream_capturing():
            self.findings.notes.add(CUDA_GRAPHS)
            return False
        return not (q.is_meta or torch._C._is_tracing()) and q.numel() > 0

    def _read(self, q: Tensor, read: Callable[[], Reading]) -> Call | str:
        """The call, or the reason why it cannot be described."""
        if torch._C._functorch.peek_interpreter_stack():
            return "they ran under torch.func, which hides their shapes"
        try:
            self.gpu_time.before_call(q.device)
            # Dispatch modes, such as a FLOP counter or selective checkpointing, must not see this.
            with (
                self.gpu_time.owned_by(RECORDER, q.device),
                torch._C._DisableTorchDispatch(),
                torch.no_grad(),
            ):
                reading = read()
                if self.saver:
                    self.saver.offer(reading)
            return reading.call
        except Exception as error:  # whatever goes wrong here, the program goes on
            first_line = str(error).strip().partition("\n")[0][:200]
            is_known = isinstance(error, NotImplementedError)
            return first_line if is_known else f"{type(error).__name__}: {first_line}"

    def _count(self, through: str, call: Call | str) -> None:
        with self._lock:
            if isinstance(call, str):
                self.findings.leave_out(call)
                return
            self.findings.tally.add(call, "fwd")
            self.findings.through[through] += 1

    def _backward_counter(self, call: Call) -> Callable[..., None]:
        """A call counts as having a backward pass only once that pass really runs."""
        passes = 0

        def count(*_: object) -> None:
            nonlocal passes
            with self._lock:
                if self.active and passes:  # the graph was retained
                    self.findings.tally.add(call, "bwd")
                elif self.active:
                    self.findings.tally.add(call, "fwd", -1)
                    self.findings.tally.add(call, "fwd_bwd")
                passes += 1

        return count
