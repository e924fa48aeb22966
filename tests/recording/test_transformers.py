import pytest
import torch

import attncore
from attncore.cases.build import make_case

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2}
TOKENS = torch.arange(24).view(2, 12)
LEFT_PADDED = (torch.arange(12) >= torch.tensor([0, 5])[:, None]).long()
PADDED = {"workload": "varlen", "batch": 2, "lengths": [12, 7], "causal": True}


def decoder(implementation="sdpa", family="mistral", **settings):
    settings = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16} | settings
    tokens = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **SIZES, **tokens, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation)


def case(**fields):
    return make_case({"dtype": "fp32", "heads": [4, 2], "head_dim": 16} | fields)


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_a_training_step_counts_each_layer_once_with_its_own_kv_heads(implementation, counts):
    model = decoder(implementation, sliding_window=4, attention_dropout=0.1)

    def step():
        torch.manual_seed(0)
        loss = model(TOKENS, attention_mask=LEFT_PADDED, labels=TOKENS).loss
        return loss, *torch.autograd.grad(loss, list(model.parameters())), torch.rand(1)

    expected = step()
    with attncore.capture() as calls:
        assert all(map(torch.equal, step(), expected))
    assert counts(calls) == {case(**PADDED, window=4, dropout=0.1, phase="fwd_bwd"): 2}
    assert calls.suite["capture"]["through"] == {f"transformers:{implementation}": 2}


def test_gradient_checkpointing(counts):
    model = decoder()
    model.gradient_checkpointing_enable()
    with attncore.capture() as calls:
        model(TOKENS, labels=TOKENS, use_cache=False).loss.backward()
    plain = {"batch": 2, "seq_len": 12, "causal": True}
    assert counts(calls) == {case(**plain): 2, case(**plain, phase="fwd_bwd"): 2}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_groups_the_growing_cache(cache, counts):
    model = decoder(sliding_window=None).eval()
    with torch.inference_mode(), attncore.capture() as calls:
        model.generate(
            TOKENS, attention_mask=LEFT_PADDED, max_new_tokens=41, cache_implementation=cache
        )
    found = counts(calls)
    (prefill,) = [each for each in found if each.seq_len > 1]
    assert (prefill.query_lengths, prefill.key_lengths, found.pop(prefill)) == ((12, 7), (12, 7), 2)
    assert sum(found.values()) == 2 * 40 and len(found) < 16
    assert all(each.heads == (4, 2) and not each.kind.paged for each in found)
    keys = sum(n * sum(each.key_lengths) for each, n in found.items())
    assert keys == pytest.approx(2 * sum(19 + 2 * step for step in range(1, 41)), rel=0.03)


def test_layers_of_two_kinds_with_a_softcap_and_a_scale(counts):
    model = decoder("eager", "gemma2", sliding_window=4, query_pre_attn_scalar=4)
    with torch.no_grad(), attncore.capture() as calls:
        model(TOKENS)
    fields = {"batch": 2, "seq_len": 12, "causal": True, "softcap": 50, "scale": 0.5}
    assert counts(calls) == {case(**fields): 1, case(**fields, window=4): 1}


@pytest.mark.parametrize("implementation", ["flash_stand_in", "flex_attention"])
def test_other_implementations_give_the_same_case(implementation, counts, monkeypatch):
    """Only the kernel is replaced: the masks and arguments are those that transformers makes."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as masks
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as kernels

    def kernel(module, q, *_, **__):
        return q.transpose(1, 2).contiguous(), None

    monkeypatch.setitem(kernels._global_mapping, implementation, kernel)
    monkeypatch.setitem(masks._global_mapping, "flash_stand_in", masks["flash_attention_2"])
    model = decoder(sliding_window=4)
    model.config._attn_implementation = implementation
    stance = torch.compiler.set_stance("force_eager")
    with torch.no_grad(), stance, attncore.capture() as calls:
        model(TOKENS, attention_mask=LEFT_PADDED)
        positions = torch.cat([torch.arange(9), torch.arange(15)])[None]
        model(TOKENS.view(1, 24), position_ids=positions, use_cache=False)
    found = counts(calls)
    assert found.pop(case(**PADDED, window=4)) == 2
    assert found == {case(workload="varlen", lengths=[9, 15], pack_len=24, window=4): 2}


def test_a_position_bias_is_named(counts):
    config = transformers.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=8, num_layers=1)
    model = transformers.T5EncoderModel(config).eval()
    with torch.no_grad(), attncore.capture() as calls:
        model(TOKENS, attention_mask=LEFT_PADDED)
    assert counts(calls) == {case(**PADDED | {"causal": False}, heads=8, head_dim=8, scale=1): 1}
    assert any("added a bias" in note for note in calls.notes)


def test_a_compiled_model_still_compiles_whole_and_is_noted():
    torch.compiler.reset()
    model = decoder("eager").eval()
    with torch.no_grad():
        with attncore.capture() as calls:
            found = torch.compile(model, backend="eager", fullgraph=True)(TOKENS).logits
        assert torch.equal(found, model(TOKENS).logits)
    assert not calls.suite["sweep"] and "TORCH_COMPILE_DISABLE" in calls.notes[0]


@pytest.mark.gpu
def test_a_call_that_goes_on_to_flash_attn_counts_once(counts):
    if not transformers.utils.is_flash_attn_2_available():
        pytest.skip("flash-attn 2 is not installed")
    model = decoder(sliding_window=4, head_dim=64).to("cuda", torch.bfloat16)
    model.set_attn_implementation("flash_attention_2")
    tokens = TOKENS.cuda()
    with attncore.capture() as calls:
        model(tokens, attention_mask=LEFT_PADDED.cuda(), labels=tokens).loss.backward()
    assert counts(calls) == {
        case(**PADDED, window=4, dtype="bf16", head_dim=64, phase="fwd_bwd"): 2
    }
    assert calls.suite["capture"]["through"] == {"transformers:flash_attention_2": 2}
    assert 0 < calls.gpu_share < 1
