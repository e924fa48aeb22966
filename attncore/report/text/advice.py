"""What goes around the recommendations: the model, the figures' source, and what to do next."""

import shlex
from collections.abc import Sequence

from attncore.advice.advice import Advice
from attncore.advice.question import GPU_ARCHS
from attncore.advice.recommend import Recommendation
from attncore.models.model import Layer
from attncore.report import units
from attncore.report.text import caveats
from attncore.report.units import listed

_ORIGINS = {
    "measured": "your runs",
    "imported": "an imported run",
    "file": "a results file",
    "example": "a shipped example",
}


def about(advice: Advice) -> str:
    """How the model was read."""
    deployment, program = advice.question.deployment, advice.question.program
    if program:
        calls = units.count(sum(program.calls.values()), "attention call")
        share = program.gpu_share and units.percent(program.gpu_share)
        took = f", which took {share} of the program's GPU time" if share else ""
        return f"{program.name}: {calls} in {units.count(len(program.calls), 'case')}{took}."
    model, degree = deployment.model, deployment.tensor_parallel
    cache = ", with an FP8 cache" if any(each.case.kv_dtype for each in advice.choices) else ""
    text = f"{model.name}: {'; '.join(map(_layer, model.layers))}; {deployment.dtype}{cache}."
    if degree == 1:
        return text
    first = model.layers[0]
    queries, keys = first.heads_per_gpu(degree)
    copied = ", replicated" if degree > first.heads[1] else ""
    held = "the whole latent cache" if first.latent else f"{keys} KV{copied}"
    return f"{text} Each of {degree} GPUs has {queries} query heads and {held}."


def _layer(layer: Layer) -> str:
    queries, keys = layer.heads
    heads = f"{queries} heads" if queries == keys else f"{queries} query and {keys} KV heads"
    sizes = f"{layer.head_dim}/{layer.head_dim_v}" if layer.head_dim_v else layer.head_dim
    features = {
        "MLA": layer.latent,
        f"the top {layer.top_k or 0:,} keys": layer.top_k,
        f"cross-attention to {layer.cross_keys} tokens": layer.cross_keys,
        f"a window of {layer.window or 0:,}": layer.window,
        f"chunks of {layer.chunk or 0:,}": layer.chunk,
        "sinks": layer.sinks,
        "a softcap": layer.softcap,
    }
    has = " and ".join(name for name, present in features.items() if present)
    text = f"{units.count(layer.count, 'layer')} of {heads} of size {sizes}"
    return f"{text}, with {has}" if has else text


def source(advice: Advice) -> str:
    origins = advice.origins
    if not origins:
        return ""
    whose = ", and ".join(
        f"{units.count(origins[origin], 'result')} of {name}" if len(origins) > 1 else name
        for origin, name in _ORIGINS.items()
        if origin in origins
    )
    elsewhere = "" if "measured" in origins else ", not from this machine"
    where = f"on {advice.card} ({whose}{elsewhere}; {advice.measured_at:%Y-%m-%d})."
    results = [result for each in advice.recommendations for result in each.results]
    errors = [call.error for result in results for call in result.calls.values()]
    is_measured = None in errors if errors else any(choice.rows for choice in advice.choices)
    if is_measured or any(result.verified for result in results):
        grid = " A grid of other steps stands in for what is missing." if advice.has_grid else ""
        return f"Measured {where}{grid}"
    return (
        f"These steps were not measured. A grid of others was, {where}" if advice.has_grid else ""
    )


def traffic(advice: Advice) -> list[str]:
    """What a server's traffic is taken to be."""
    schedule = advice.question.plan.schedule
    return caveats.small_print(schedule.assumptions) if schedule else []


def gap(advice: Advice) -> str:
    """What is missing, if anything, and whether measuring it would help."""
    question, missing = advice.question, len(advice.unmeasured)
    is_answered = any(each.verified or each.estimated for each in advice.recommendations)
    if not missing or question.blocked or (is_answered and question.engine.serves):
        return ""
    where = f" on {advice.card}" if advice.card else ""
    text = f"Not measured{where}: {missing} of {len({each.case for each in advice.choices})} cases."
    if question.engine.serves and not advice.has_grid:
        text += " There is no measured grid of such steps to estimate from."
    able = [f"{arch}.x" for arch in sorted(GPU_ARCHS) if question.can_advise_on(arch)]
    if not able:
        return f"{text} Measuring would give no advice: attncore cannot time enough of its kernels."
    if len(able) < len(GPU_ARCHS):
        return f"{text} Advice takes a run on a GPU of compute capability {' or '.join(able)}."
    return text


def before_the_command(advice: Advice) -> str:
    """What introduces `measuring_command`."""
    if advice.question.engine.serves and not advice.has_grid:
        return "Run this on a machine with a GPU. With --grid, it would measure such a grid:"
    if advice.is_left_open:
        return "To settle which is faster, run this on a machine with your GPU:"
    return "Run this on a machine with a GPU:"


def measuring_command(advice: Advice, model_argument: str, log_argument: str | None = None) -> str:
    """What to run on a GPU, where a gap leaves no answer, or an estimate leaves it open."""
    question = advice.question
    lacks_answer = gap(advice) and not any(each.best for each in advice.recommendations)
    if not ((lacks_answer or advice.is_left_open) and any(map(question.can_advise_on, GPU_ARCHS))):
        return ""
    usage = question.deployment.usage
    options: dict[str, Sequence[object]] = {
        "engine": [question.engine.name],
        "traffic": [log_argument or (usage.traffic and usage.traffic.name)],
        "tp": [usage.tensor_parallel],
        "dtype": [usage.dtype],
        "kv-dtype": [usage.kv_dtype],
        "page-size": [usage.page_size],
        "context": usage.contexts,
        "batch": usage.batches,
        "decode-batch": usage.decode_batches,
        "resolution": [usage.resolution and "x".join(map(str, usage.resolution))],
        "frames": [usage.frames],
        "stage": usage.stages,
        "backend": question.allowed,
    }
    flags = [f"--{name}={value}" for name, values in options.items() for value in values if value]
    flags += ["--eager"] if usage.eager else []
    return shlex.join(["attncore", "advise", model_argument, *flags, "--measure"])


def same_model(advice: Advice) -> list[Recommendation]:
    return [each for each in advice.alternatives if each.question.model is advice.question.model]


def other_models(advice: Advice) -> str:
    names = [each.question.model.name for each in advice.alternatives]
    if same_model(advice) or not names:
        return ""
    return f"These presets have measurements: {listed(list(dict.fromkeys(names)), len(names))}."


def options_of(answered: Recommendation) -> dict[str, str | int | None]:
    """The options that lead to an answer, under their names in the JSON."""
    deployment = answered.question.deployment
    return {
        "card": answered.card,
        "tensor_parallel": deployment.tensor_parallel,
        "engine": answered.question.engine.name,
        "traffic": deployment.usage.traffic.name if deployment.usage.traffic else None,
        "kv_dtype": deployment.usage.kv_dtype,
    }


def label(answered: Recommendation) -> str:
    options = options_of(answered)
    words = [answered.question.engine.title]
    words += [f"{options['traffic']} traffic"] if options["traffic"] else []
    if options["kv_dtype"]:
        words.append("FP8 cache" if options["kv_dtype"] == "fp8" else "16-bit cache")
    return f"{', '.join(words)}, on {options['tensor_parallel']} × {answered.card}"


def commands(advice: Advice, model_argument: str, log_argument: str | None) -> list[str]:
    """Whole commands that have an answer. Those that differ only in their traffic share a line."""
    traffics: dict[str, list[str]] = {}
    for answered in same_model(advice):
        options = options_of(answered)
        traffic = options.pop("traffic")
        if answered.question.log:
            traffic = shlex.quote(log_argument or str(traffic))
        words = ["attncore", "advise", model_argument]
        for name, value in options.items():
            flag = "--tp" if name == "tensor_parallel" else f"--{name.replace('_', '-')}"
            words += [flag, str(value)] if value else []
        traffics.setdefault(shlex.join(words), []).extend([str(traffic)] if traffic else [])
    lines = []
    for command, names in traffics.items():
        line = f"{command} --traffic {names[0]}" if names else command
        lines.append(f"{line}  # or {', '.join(names[1:])}" if names[1:] else line)
    return lines
