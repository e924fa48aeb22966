"""From a request to its work: the cases, and the backends of each."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property

from attncore.backends.choice import Choice, choose_backend, choose_kernels, choose_named
from attncore.backends.kernel_files import kernel_files, module_files, not_installed
from attncore.backends.kernel_spec import KernelSpec
from attncore.backends.table import BACKENDS
from attncore.cases.case import Case
from attncore.cases.real import TensorShapes, with_shapes_of, with_tensors
from attncore.cases.suite import select, with_full_windows
from attncore.errors import InputError
from attncore.jobs.probe import Availability, Machine, installed_packages, modification_times
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Fault, Supervisor
from attncore.paths import PACKAGE
from attncore.result import Result, Status
from attncore.selection import KnownBugs, default_backends, known_bugs, sweep_backends
from attncore.store.loaded import LoadedFile
from attncore.store.runs import Run
from attncore.store.schema import Row

_CACHE_COLUMNS = ("device", "driver", "torch", "cudnn", "triton", "cpu_threads", "method_version")


@dataclass(frozen=True)
class Task:
    case: Case
    choices: tuple[Choice, ...]  # the baseline first


@dataclass(frozen=True)
class Plan:
    request: Request
    machine: Machine
    tasks: list[Task]
    baseline: str
    baseline_note: str | None
    cached: dict[str, list[Row]]  # by case id
    machines: tuple[Machine, ...]  # more than `machine` on a cluster: one for each card
    kernel_hashes: dict[str, str]  # by the name of a user's kernel or of a plug-in
    resumes: Run | None = None  # the unfinished run that this goes on from
    resume_note: str = ""  # says so, or says why an unfinished run is not resumed
    bugs: KnownBugs = field(default_factory=dict)
    loaded: frozenset[LoadedFile] = frozenset()  # the files that the cached rows rest on

    @property
    def to_measure(self) -> list[Task]:
        return [task for task in self.tasks if task.case.id not in self.cached]

    @property
    def results(self) -> int:
        return sum(len(task.choices) for task in self.tasks)

    @property
    def cached_results(self) -> int:
        return sum(map(len, self.cached.values()))

    @property
    def needs_device_alone(self) -> bool:
        """Checks on a CPU take no times, and need not wait for a job that does."""
        return not (self.request.check_only and self.machine.device_type == "cpu")

    @property
    def request_id(self) -> str:
        """An id that a request keeps when it is made again, which is how a run is resumed."""
        work = [(task.case.id, [choice.name for choice in task.choices]) for task in self.tasks]
        return _digest([work, self.machine.environment["device"], self.request.check_only])

    def availability(self, choice: Choice) -> Availability:
        return Availability() if choice.kernel else self.machine.backends[choice.backend.name]

    def foregone_result(self, case: Case, choice: Choice) -> Result | None:
        """The result of a backend that is known not to run a case, without asking a worker."""
        state = self.availability(choice)
        if state.reason:
            return Result(Status.UNAVAILABLE, state.reason)
        bug = self.bugs.get((case.id, choice.name))
        obstacle = bug.obstacle(self.machine.device_type) if bug else None
        if reason := obstacle or choice.refusal(case, self.machine.arch):
            return Result(Status.UNSUPPORTED, reason)
        return None

    @cached_property
    def runnable(self) -> dict[Case, list[Choice]]:
        """For each case, the backends whose result is not foregone."""
        return {
            task.case: [c for c in task.choices if not self.foregone_result(task.case, c)]
            for task in self.tasks
        }

    def cache_key(self, case: Case, choice: Choice) -> str:
        """A hash of all that a result depends on, as far as is known before code is loaded."""
        environment = [self.machine.environment[column] for column in _CACHE_COLUMNS]
        source = self.kernel_hashes.get(choice.name) or choice.source_hash()
        library = self.availability(choice)
        backend = [choice.name, library.version, library.origin, source]
        declared = choice.declaration(case, self.machine.arch)
        checks = [_checker_hash(), self.request.check_only]
        return _digest([case.id, backend, declared, environment, checks])


@cache
def _checker_hash() -> str:
    """A verdict is reused only if today's checks gave it."""
    return _digest([file.read_text("utf-8") for file in sorted(PACKAGE.glob("checker/**/*.py"))])


def plan_for(
    request: Request,
    probe_all: Callable[[list[str]], list[Machine]],
    shapes_in: Callable[[str, str | None], TensorShapes],
) -> Plan:
    """A plan that reuses nothing. Of several machines, the first decides what runs."""
    suite = request.suite
    # Mistakes are reported first, since the probe may take seconds.
    cases = [] if request.tensors else suite.cases()  # tensors may stand in for some sizes
    if not request.tensors:
        select(cases, request.only)
    kernels = _distinct_kernels(request.kernels)
    hashes = _kernel_hashes(kernels, on_this_machine=request.ray in (None, "local"))
    listed = [choose_named(name, kernels) for name in request.backends or suite.backends]
    extra = [] if request.backends else list(map(choose_backend, suite.extra_backend_names))
    named = [choose_named(suite.baseline, kernels)] if suite.baseline else []
    own = sweep_backends(suite.own_backend_names, request.backends)
    listed = listed if suite.uses_its_list else own
    takes_all = suite.uses_its_list and not listed
    everything = [*named, *listed, *extra, *own]
    names = [choice.backend.name for choice in everything if not choice.kernel]
    machines = probe_all(list(BACKENDS if takes_all else dict.fromkeys(names)))
    machine = machines[0]

    shapes = shapes_in(request.tensors, request.tensors_layout) if request.tensors else None
    if shapes:
        suite = with_shapes_of(suite, shapes)
    if shapes or any("only_on" in sweep for sweep in suite.sweeps):
        cases = suite.cases(machine.device_type)
    if not cases:
        raise InputError(f"{suite.name}: only_on leaves no sweep for {machine.device_type}")
    if shapes:
        keep_dtype = any("dtype" in sweep for sweep in suite.sweeps)
        cases = with_tensors(cases, shapes, keep_dtype)
    selected = select(cases, request.only)
    # A sliding-tile case's speedup is against its full window, so that is timed too.
    cases = selected if request.check_only else with_full_windows(selected, among=cases)

    if takes_all:
        listed = [Choice(n) for n in default_backends(cases) if machine.backends[n].ready]
    if not (choices := [*named, *listed, *kernels]):
        raise _nothing_to_run(request)
    baseline, note = _baseline(choices, machine)
    note = note if suite.uses_its_list or named else None  # nobody chose that baseline
    by_case = suite.extra_backends() if extra else {}
    added = {case: list(map(choose_backend, names)) for case, names in by_case.items()}
    tasks = [
        Task(case, tuple(dict.fromkeys([baseline, *choices, *added.get(case, ())])))
        for case in cases
    ]
    tasks = _with_own_backends(tasks, request, kernels, machine)
    for choice in {choice for task in tasks for choice in task.choices if not choice.kernel}:
        if choice.backend.distribution:  # an editable install changes, and keeps its version
            files = module_files(choice.backend.module.partition(":")[0])
            hashes[choice.name] = _digest(modification_times(files))
    bugs = known_bugs(suite)
    return Plan(
        request, machine, tasks, baseline.name, note, {}, tuple(machines), hashes, bugs=bugs
    )


def _with_own_backends(
    tasks: list[Task], request: Request, kernels: list[Choice], machine: Machine
) -> list[Task]:
    """A sweep that names its own backends runs on those and on the user's kernels alone."""
    own, kept = request.suite.own_backends(machine.device_type), []
    for task in tasks:
        names = own.get(task.case, [None])
        usual = task.choices if None in names else ()
        if choices := [*usual, *sweep_backends(names, request.backends), *kernels]:
            kept.append(Task(task.case, tuple(dict.fromkeys(choices))))
    if not kept:
        raise _nothing_to_run(request)
    return kept


def _nothing_to_run(request: Request) -> InputError:
    asked = " or ".join(request.backends) or "a backend, and there is no --kernel"
    return InputError(f"{request.suite.name}: no sweep that is to run names {asked}")


def _kernel_hashes(kernels: list[Choice], on_this_machine: bool) -> dict[str, str]:
    specs = {kernel.spec.source: kernel.spec for kernel in kernels}
    by_source = {source: _source_hash(spec, on_this_machine) for source, spec in specs.items()}
    return {kernel.name: by_source[kernel.spec.source] for kernel in kernels}


def _source_hash(spec: KernelSpec, on_this_machine: bool) -> str:
    """Covers the kernel's files, and any package that is installed, as its extension may be."""
    try:
        if spec.file:
            files = sorted(kernel_files(spec.file))
            contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
            return _digest([contents, installed_packages()])
        if not on_this_machine:
            return uuid.uuid4().hex  # the nodes' copies may change unseen, so nothing is reused
        if not (package := module_files(spec.source)):
            raise not_installed(spec)
        return _digest([modification_times(package), installed_packages()])  # it may be gigabytes
    except OSError as error:
        raise InputError(f"--kernel: cannot read {error.filename}: {error.strerror}") from None


def _baseline(choices: list[Choice], machine: Machine) -> tuple[Choice, str | None]:
    """The first choice; if that is not installed, the first that is."""
    ready = [c for c in choices if c.kernel or machine.backends[c.backend.name].ready]
    if not ready or ready[0] == choices[0]:
        return choices[0], None
    note = f"{choices[0].name} is not available here, so the baseline is {ready[0].name}"
    return ready[0], note


def _distinct_kernels(texts: Iterable[str]) -> list[Choice]:
    kernels = list(dict.fromkeys(kernel for text in texts for kernel in choose_kernels(text)))
    names = [kernel.name for kernel in kernels]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"--kernel: two kernels would be named {name}; rename one file")
    return kernels


def tensor_shapes(folder: str, layout: str | None, supervisor: Supervisor) -> TensorShapes:
    try:
        return TensorShapes(**supervisor.ask("tensor_shapes", folder=folder, layout=layout))
    except Fault as fault:
        raise InputError(f"--tensors {folder}: {fault.result.reason}") from None


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
