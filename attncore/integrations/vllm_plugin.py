"""The entry point through which vLLM learns of `--attention-backend ATTNCORE`.

vLLM calls it in each of its processes, whatever backend is chosen, so it imports no kernel.
"""


def register() -> None:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    if "ATTNCORE" not in AttentionBackendEnum.__members__:
        register_backend("ATTNCORE", "attncore.integrations.vllm_backend.AttncoreBackend")
