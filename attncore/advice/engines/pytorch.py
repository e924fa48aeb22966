"""Plain PyTorch: the program calls a backend itself, so every backend is a setting."""

from collections.abc import Collection, Sequence

from attncore.advice.engines.engine import Engine, listing, serving_schedule, with_default
from attncore.advice.scenario import Lengths, Plan, Scenario, Setting, always
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.models.model import Model
from attncore.selection import default_backends
from attncore.traffic.steps import by_tokens, cases_of, equal_steps, traffic_steps
from attncore.traffic.usage import Deployment

BASELINE = "sdpa"


class PyTorch(Engine):
    name = "pytorch"
    title = "PyTorch"
    takes_any_backend = True

    def runs(self, model: Model) -> bool:
        return True

    def plan(self, deployment: Deployment) -> Plan:
        model, usage = deployment.model, deployment.usage
        steps = equal_steps(deployment)
        listed, inference, planned = listing(steps), by_tokens(steps, "prefill"), None
        if usage.traffic or (model.causal and usage.stages != ("training",)):
            planned = serving_schedule(deployment)
            inference = traffic_steps(deployment, planned)
            listed += listing(inference) if usage.traffic else []
        scenarios = [
            Scenario("serving with CUDA graphs", inference, "device", cuda_graphs=True),
            Scenario("eager serving", inference, "call"),
        ]
        if model.diffusion:
            scenarios = [Scenario("denoising", inference, usage.clock)]
        lengths: Lengths = "fixed" if model.diffusion else "varying"
        training = Scenario("training", by_tokens(steps, "training"), usage.clock, lengths=lengths)
        return Plan([*scenarios, training], listed, planned, compared=cases_of(steps))

    def candidates(
        self,
        deployment: Deployment,
        scenario: Scenario,
        arch: int,
        allowed: Sequence[str],
        stored: Collection[str],
    ) -> list[Setting]:
        cases = cases_of(scenario.steps)
        paged = any(case.kind.paged for case in cases)
        # SDPA has no paged form, so it is no default there, and its pinned kernels add nothing.
        usual = [name for name in usual_backends(cases) if not (paged and "sdpa-" in name)]
        settings = [backend_setting(name) for name in dict.fromkeys(allowed or [*usual, *stored])]
        if not allowed:
            settings = [each for each in settings if each.is_timeable(scenario.steps)]
        return with_default(settings, None if paged else BASELINE)


def usual_backends(cases: Collection[Case]) -> list[str]:
    """The backends worth measuring, the baseline first."""
    usual = default_backends(cases, slow_to_compile=False, for_ranking=True)
    return list(dict.fromkeys([BASELINE, *usual]))


def backend_setting(name: str) -> Setting:
    """One backend for everything. One that pads every request gets a mixed step in two parts."""
    pads = not Series.parse(name).is_kernel and name.startswith(("sdpa", "naive"))
    return Setting(name, "", always(name), always(name), splits_mixed_steps=pads)
