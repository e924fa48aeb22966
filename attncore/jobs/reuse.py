"""What a plan need not measure: cached cases, and those that a stopped run has behind it."""

from dataclasses import replace

from attncore.jobs.plan import Plan
from attncore.store.cache import Cache, FindChanged, Found, Wanted, stopped_run
from attncore.store.loaded import LoadedFile, changed_here
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import Row


def with_reused_results(plan: Plan, store: Store, changed_on_nodes: FindChanged = set) -> Plan:
    """Without a cluster to ask, every file that was loaded on one counts as changed."""
    request = plan.request
    # A user's code can change without a trace, so only the run that it is part of reuses it.
    has_own_code = request.kernels or request.functions.names
    uses_cache = not (has_own_code or request.check_only or request.force)
    stopped = None if request.resume is False else stopped_run(store, plan.request_id)
    if not (uses_cache or stopped):
        return plan
    obstacle = stopped and _obstacle(plan, stopped)

    def find_changed(files: set[LoadedFile]) -> set[LoadedFile]:
        remote = {file for file in files if file.remote}
        return changed_here(files - remote) | changed_on_nodes(remote)

    cache = Cache(store, find_changed)
    cached: Found = {}
    resumed: Found = {}
    for keys in _keys_by_machine(plan):
        if uses_cache:
            cached = cache.find(keys) | cached
        if stopped and not obstacle:
            resumed = cache.find(keys, stopped) | resumed
    reused = {
        case_id: [_for_baseline(row, plan.baseline) for row in rows]
        for case_id, rows in (cached | resumed).items()
    }
    damaged = sorted(path.relative_to(store.root).as_posix() for path in cache.blamed)
    notes = [f"{name} cannot be read, so cases it may hold are measured again." for name in damaged]
    if stopped and resumed:
        notes.append(f"This goes on from the unfinished run {stopped.id}.")
    elif stopped and not (reused or damaged):
        why = obstacle or _what_changed(plan, stopped, cache.changed_backends(stopped))
        notes.append(f"The unfinished run {stopped.id} is not resumed: {why}.")
    plan = replace(plan, cached=reused, loaded=cache.loaded_for(reused))
    return replace(plan, resumes=stopped if resumed else None, resume_note=" ".join(notes))


def saved_already(plan: Plan, store: Store) -> Run | None:
    """The finished run that this plan would only repeat. Under a new label it is no repeat."""
    if plan.to_measure:
        return None
    measurements = {row["measurement_id"] for rows in plan.cached.values() for row in rows}
    for run in store.list(examples=False).runs:
        alike = run.origin == "measured" and run.finished and run.rows == plan.cached_results
        if alike and plan.request.label in ("", run.label):
            stored = run.table(["measurement_id", "baseline"]).to_pydict()
            if (
                set(stored["measurement_id"]) == measurements
                and stored["baseline"][0] == plan.baseline
            ):
                return run
    return None


def _keys_by_machine(plan: Plan) -> list[Wanted]:
    """The plan's cache keys on each kind of machine that it has."""
    kinds = {repr((m.environment, m.backends)): m for m in plan.machines}.values()
    keyers = [replace(plan, machine=machine).cache_key for machine in kinds]
    return [{t.case.id: [key(t.case, c) for c in t.choices] for t in plan.tasks} for key in keyers]


def _obstacle(plan: Plan, stopped: Run) -> str | None:
    request = plan.request
    if request.label not in (stopped.first_label, stopped.label):
        return "it has another label"
    if request.force and not (stopped.forced or request.resume):
        return "it used the cache, and this run ignores it"
    return None


def _what_changed(plan: Plan, stopped: Run, with_other_code: set[str]) -> str:
    stored = set(stopped.table(["cache_key"])[0].to_pylist())
    kept = {c.name for t in plan.tasks for c in t.choices if plan.cache_key(t.case, c) in stored}
    kept -= with_other_code
    changed = [name for name in stopped.backends if name not in kept]
    if not kept and not plan.request.kernels:
        return "the libraries, the driver or attncore have changed since"
    if not changed:
        return "a later run has other results for its cases"
    return f"{' and '.join(changed)}, or what it depends on, has changed since"


def _for_baseline(row: Row, baseline: str) -> Row:
    """`max_abs_diff` is from the baseline's output, which was not kept."""
    return row if row["baseline"] == baseline else row | {"max_abs_diff": None}
