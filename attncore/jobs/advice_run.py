"""Measuring what a question of the advisor needs, on this machine or a cluster."""

from collections.abc import Collection
from statistics import mode

from attncore.advice.engines.pytorch import BASELINE
from attncore.advice.question import Needs, Question, needs_of
from attncore.backends.capabilities import CPU, HOPPER
from attncore.backends.cards import local_arch, visible_cards
from attncore.cases.build import given_fields
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.errors import InputError
from attncore.jobs.launch import gpus_of_cluster
from attncore.jobs.request import Request
from attncore.traffic.grid import SUITE_NAME


def check_measuring_options(
    measure: bool,
    grid: bool,
    verify: bool,
    python: str | None,
    card: str | None,
    device: str,
    ray: str | None,
) -> None:
    if grid and not measure:
        raise InputError("--grid says what to --measure, so add that")
    if card and (measure or verify):
        raise InputError("--measure and --verify advise for their own card, so leave out --card")
    if not measure and (ray or device != "auto"):
        raise InputError("--device and --ray say where to --measure; --card picks stored results")
    if verify and (ray or device != "auto"):
        raise InputError("--verify runs on this machine; choose its GPUs with CUDA_VISIBLE_DEVICES")
    if python and not verify:
        raise InputError("--engine-python says where to --verify, so add that")


def advice_request(
    question: Question, device: str = "auto", ray: str | None = None, grid: bool = False
) -> Request:
    """For its own steps, or for a `grid` of steps from which other traffic's can be estimated."""
    if grid and not question.engine.serves:
        raise InputError("--grid times a server's steps, so add --engine vllm or --engine sglang")
    if grid:
        question = question.using(grid=True)
    on_cpu = device == "cpu" or (not ray and local_arch() == CPU)
    if question.engine.serves and on_cpu:
        raise InputError(f"--measure: the kernels of {question.engine.title} need an NVIDIA GPU")

    def request_for(cards: Collection[tuple[str, int]], archs: Collection[int] = ()) -> Request:
        """Each card is a name and its bytes of memory. With no `archs`, it suits any device."""
        asked = [question.on_card(*card) for card in sorted(cards)] or [question.on_card("", None)]
        needs = (each.needs_on(*archs) if archs else each.needs for each in asked)
        pairs = needs_of((case, name) for each in needs for case in each for name in each[case])
        name = SUITE_NAME if grid else question.model.name
        suite = suite_of(name, pairs, baseline_for(question, archs or HOPPER))
        return Request(suite, device=device, ray=ray)

    if on_cpu or not question.plan.schedule:
        return request_for([])
    if ray:
        return request_for(gpus_of_cluster(request_for([])))
    here = visible_cards()
    return request_for({(c.name, c.memory_bytes) for c in here}, sorted({c.arch for c in here}))


def baseline_for(question: Question, archs: Collection[int]) -> str:
    """In a server, it is the backend that the default setting runs on most steps."""
    if not question.engine.serves:
        return BASELINE
    of_the_default = [names[0] for names in question.needs_on(*archs).values() if names]
    return mode(of_the_default or [BASELINE])


def suite_of(name: str, needs: Needs, baseline: str) -> Suite:
    sweeps = (Sweep(given_fields(case), tuple(names)) for case, names in needs.items() if names)
    return Suite(name, tuple(sweeps), baseline=baseline)
