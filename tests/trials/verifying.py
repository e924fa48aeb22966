"""Ways to start trials, and to read them back."""

import attncore
from attncore.store.trials import list_verifications
from attncore.trials.verify import run_trials, wanted_trials
from tests.advice.made_up import question


def verify(store, model="llama-3.1-8b", **options):
    return attncore.advise(model, **{"engine": "vllm"} | options, verify=True, results=store.root)


def try_the_default(store):
    run_trials(wanted_trials(question(), store)[:1], store, None, lambda **progress: None)
    [trial] = own_trials(store)
    return trial


def own_trials(store):
    return [trial for each in list_verifications(store)[0] for trial in each.trials]
