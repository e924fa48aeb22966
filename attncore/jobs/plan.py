"""From a request to its work: the cases, and the backends of each."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from attncore.backends.choice import Choice, choose_backend, choose_kernels, choose_named
from attncore.backends.table import BACKENDS
from attncore.backends.user.files import kernel_files, module_files, not_installed
from attncore.backends.user.spec import KernelSpec
from attncore.cases.case import Case
from attncore.cases.functions import Identify, Selection, select_with, without_ids
from attncore.cases.only import select
from attncore.cases.real import TensorShapes, cases_for_tensors
from attncore.cases.suite import full_windows
from attncore.cases.sweep import Sweep
from attncore.errors import InputError
from attncore.jobs.probe import Availability, Machine, installed_packages, modification_times
from attncore.jobs.request import Request
from attncore.paths import PACKAGE
from attncore.selection import KnownBugs, default_backends, known_bugs
from attncore.store.loaded import LoadedFile
from attncore.store.run_file import Run
from attncore.store.schema import Row

_CACHE_COLUMNS = ("device", "driver", "torch", "cudnn", "triton", "cpu_threads", "method_version")

ShapesIn = Callable[[str, str | None], TensorShapes]  # from a folder of tensors, and their layout


@dataclass(frozen=True)
class Task:
    case: Case
    choices: tuple[Choice, ...]  # the baseline first


@dataclass(frozen=True)
class Plan:
    request: Request
    machine: Machine
    machines: tuple[Machine, ...]  # more than `machine` on a cluster: one for each card
    tasks: list[Task]
    baseline: str
    baseline_note: str | None
    code_hashes: dict[str, str]  # by the name of a user's kernel or function, or of a plug-in
    bugs: KnownBugs
    left_out: list[str]  # a reason for each case that cannot take the user's functions
    # `reuse` fills in the rest.
    cached: dict[str, list[Row]] = field(default_factory=dict)  # by case id
    resumes: Run | None = None  # the unfinished run that this goes on from
    resume_note: str = ""  # says so, or why an unfinished run or a damaged file is of no use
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

    def skip_reason(self, case: Case, choice: Choice) -> str | None:
        """Why a backend cannot run a case, if that is known without asking a worker."""
        bug = self.bugs.get((case.id, choice.name))
        return (
            self.availability(choice).reason
            or (bug and bug.obstacle(self.machine.device_type))
            or choice.refusal(case, self.machine.arch)
        )

    @cached_property
    def runnable(self) -> dict[Case, list[Choice]]:
        """For each case, the backends that are not skipped."""
        return {
            task.case: [c for c in task.choices if not self.skip_reason(task.case, c)]
            for task in self.tasks
        }

    def cache_key(self, case: Case, choice: Choice) -> str:
        """A hash of all that a result depends on, as far as is known before code is loaded."""
        environment = [self.machine.environment[column] for column in _CACHE_COLUMNS]
        source = self.code_hashes.get(choice.name) or choice.source_hash()
        library = self.availability(choice)
        backend = [choice.name, library.version, library.origin, source]
        backend += [self.code_hashes[name] for name in (case.mask_mod, case.score_mod) if name]
        declared = self.skip_reason(case, choice) or choice.declaration(case, self.machine.arch)
        checks = [_checker_hash(), self.request.check_only]
        return _digest([case.id, backend, declared, environment, checks])


@cache
def _checker_hash() -> str:
    """A verdict is reused only if today's checks gave it."""
    return _digest([file.read_text("utf-8") for file in sorted(PACKAGE.glob("checker/**/*.py"))])


def plan_for(
    request: Request,
    probe_all: Callable[[list[str]], list[Machine]],
    shapes_in: ShapesIn | None = None,
    identify: Identify = list,
) -> Plan:
    """A plan that reuses nothing. Of several machines, the first decides what runs.

    Without `identify`, its cases only name the user's functions, which is enough for a preview.
    """
    suite = request.suite

    # What was asked for. Mistakes are reported now, since the probe may take seconds.
    if not request.tensors:  # which may stand in for some sizes
        select(
            suite.cases(), without_ids(request.only) if request.functions.names else request.only
        )
    kernels = _distinct_kernels(request.kernels)
    hashes = _code_hashes(request, kernels)
    listed = [choose_named(name, kernels) for name in request.backends or suite.backends]
    baselines = [choose_named(suite.baseline, kernels)] if suite.baseline else []
    of_sweeps = _backends_of_sweeps(suite.sweeps, request.backends)
    if not suite.uses_its_list:
        listed = of_sweeps
    takes_all = suite.uses_its_list and not listed

    # What is there to run it.
    names = [c.backend.name for c in (*baselines, *listed, *of_sweeps) if not c.kernel]
    machines = tuple(probe_all(list(BACKENDS if takes_all else dict.fromkeys(names))))
    machine = machines[0]
    selection = _cases(request, machine.device_type, shapes_in, identify)
    cases = list(selection.cases.values())
    if takes_all:
        listed = [Choice(name) for name in default_backends(cases) if machine.backends[name].ready]
    if not (usual := [*baselines, *listed, *kernels]):
        raise _nothing_to_run(request)
    baseline, note = _baseline(usual, machine)
    if not (suite.uses_its_list or suite.baseline):
        note = None  # nobody chose that baseline

    # The backends of each case. One that tensors have reshaped is in no sweep.
    sweeps_by_case = {} if request.tensors else suite.sweeps_by_case(machine.device_type)
    tasks = []
    for of_suite, case in selection.cases.items():
        sweeps = sweeps_by_case.get(of_suite, [])
        takes_usual = not sweeps or any(sweep.backends is None for sweep in sweeps)
        choices = [baseline, *usual] if takes_usual else []
        if choices := [*choices, *_backends_of_sweeps(sweeps, request.backends), *kernels]:
            tasks.append(Task(case, tuple(dict.fromkeys(choices))))
    if not tasks:
        raise _nothing_to_run(request)
    hashes |= _plugin_hashes(tasks)
    bugs = {} if request.tensors else known_bugs(suite)
    return Plan(
        request, machine, machines, tasks, baseline.name, note, hashes, bugs, selection.left_out
    )


def _cases(
    request: Request, device_type: str, shapes_in: ShapesIn | None, identify: Identify
) -> Selection:
    if request.tensors:
        assert shapes_in, "only a worker can read tensors"
        shapes = shapes_in(request.tensors, request.tensors_layout)
        cases = cases_for_tensors(request.suite, shapes, device_type)
    else:
        cases = request.suite.cases(device_type)
    if not cases:
        raise InputError(f"{request.suite.name}: only_on leaves no sweep for {device_type}")
    selection = select_with(request.functions.names, cases, request.only, identify)
    if not request.check_only:  # a sliding-tile case's speedup is against its full window
        full = full_windows(cases)
        selection.cases.update({full[c]: full[c] for c in selection.cases if c.sparse})
    return selection


def _backends_of_sweeps(sweeps: Sequence[Sweep], asked: Sequence[str]) -> list[Choice]:
    """Those that sweeps name. `--backend` drops the extra ones, and chooses among the others."""
    own = [choose_backend(name) for sweep in sweeps for name in sweep.backends or ()]
    if not asked:
        return [choose_backend(name) for sweep in sweeps for name in sweep.extra_backends] + own
    wanted = {choose_backend(name).name for name in asked}
    return [choice for choice in own if wanted & {choice.name, choice.backend.name}]


def _nothing_to_run(request: Request) -> InputError:
    asked = " or ".join(request.backends) or "a backend, and there is no --kernel"
    return InputError(f"{request.suite.name}: no sweep that is to run names {asked}")


def _plugin_hashes(tasks: list[Task]) -> dict[str, str]:
    """An editable install changes, and keeps its version."""
    return {
        choice.name: _digest(modification_times(module_files(choice.backend.module)))
        for choice in {choice for task in tasks for choice in task.choices}
        if not choice.kernel and choice.backend.distribution
    }


def _code_hashes(request: Request, kernels: list[Choice]) -> dict[str, str]:
    specs = [*(("--kernel", kernel.spec) for kernel in kernels), *request.functions.specs.items()]
    sources = {spec.source: (spec, flag) for flag, spec in specs}
    on_this_machine = request.ray in (None, "local")
    by_source = {source: _source_hash(*given, on_this_machine) for source, given in sources.items()}
    return {spec.name: by_source[spec.source] for _, spec in specs}


def _source_hash(spec: KernelSpec, flag: str, on_this_machine: bool) -> str:
    """Covers the function's files, and any package that is installed, as its extension may be."""
    try:
        if spec.file:
            files = sorted(kernel_files(spec.file))
            contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
            return _digest([contents, installed_packages()])
        if not on_this_machine:
            return uuid.uuid4().hex  # the nodes' copies may change unseen, so nothing is reused
        if not (package := module_files(spec.source)):
            raise not_installed(spec, flag)
        return _digest([modification_times(package), installed_packages()])  # it may be gigabytes
    except OSError as error:
        raise InputError(f"{flag}: cannot read {error.filename}: {error.strerror}") from None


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


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
