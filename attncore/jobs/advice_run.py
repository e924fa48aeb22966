"""Measuring what a question of the advisor needs, on this machine or a cluster."""

from attncore.advice.question import Question, joint_needs
from attncore.backends.capabilities import CPU
from attncore.errors import InputError
from attncore.jobs.cards import local_arch, visible_cards
from attncore.jobs.request import Request


def check_measuring_options(
    measure: bool, verify: bool, python: str | None, card: str | None, device: str, ray: str | None
) -> None:
    if card and (measure or verify):
        raise InputError("--measure and --verify advise for their own card, so leave out --card")
    if not measure and (ray or device != "auto"):
        raise InputError("--device and --ray say where to --measure; --card picks stored results")
    if verify and (ray or device != "auto"):
        raise InputError("--verify runs on this machine; choose its GPUs with CUDA_VISIBLE_DEVICES")
    if python and not verify:
        raise InputError("--engine-python says where to --verify, so add that")


def advice_request(question: Question, device: str = "auto", ray: str | None = None) -> Request:
    on_cpu = device == "cpu" or (not ray and local_arch() == CPU)
    if question.engine.serves and on_cpu:
        raise InputError(f"--measure: the kernels of {question.engine.title} need an NVIDIA GPU")
    here = [question.on_card(card.name, card.memory_bytes) for card in visible_cards()]
    needs = question.needs_of_every_card if ray else joint_needs(here)
    return Request(question.suite(needs), device=device, ray=ray)
