"""A kernel's options, kernels in installed modules, partials, and the wrappers that we suggest."""

import shlex
import textwrap
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attncore.backends.choice import choose_kernel, choose_kernels
from attncore.backends.user.importing import import_kernel
from attncore.backends.user.kernel import UserKernel
from attncore.backends.user.spec import KernelSpec, parse_kernels
from attncore.cases.build import make_case
from attncore.errors import InputError


def case(**fields):
    size = {} if "lengths" in fields else {"seq_len": 8}
    return make_case({"heads": 1, "head_dim": 16} | size | fields)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("64", 64), ("064", 64), ("-1", -1), ("0.5", 0.5), ("1e-3", 0.001), ("2.0", 2.0)),
        *(("true", True), ("False", False), ("None", None), ("Fast", "Fast"), ("'64'", "64")),
        *(("cuda:0", "cuda:0"), ("64x64", "64x64"), ("(64, 32)", (64, 32)), ("'a,b=c'", "a,b=c")),
    ],
)
def test_a_value_is_read_as_it_would_be_in_python(text, value):
    read = choose_kernel(f"ops:f:x={text}").spec.options["x"]
    assert (read, type(read)) == (value, type(value))


@given(st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text())
def test_a_series_is_spelt_so_that_it_reads_back(value):
    spec = KernelSpec("/a:b/mine.py", "f", {"a": value, "b": (1, 2)})
    assert repr(parse_kernels(spec.text)) == repr([spec])


@pytest.mark.parametrize("options", ["warps=4,8:block=64,128", "block=64, 128,064,warps=4,8"])
def test_each_combination_is_a_series_with_one_name(options):
    names = [choice.name for choice in choose_kernels(f"my.ops:f:{options}")]
    expected = [f"my.ops.f:block={block},warps={warps}" for block in (64, 128) for warps in (4, 8)]
    assert sorted(names) == sorted(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("mine.py", "FILE.py:FUNCTION or MODULE:FUNCTION"),
        ("dir/mine:f", "FILE.py:FUNCTION or MODULE:FUNCTION"),
        ("ops:f:block", "NAME=VALUE"),
        ("ops:f:block=64,", "a value of block is missing"),
        ("ops:f:block=(64", "not closed"),
        ("ops:f:a=1:a=2", "given twice"),
        ("ops:f:a=1,2", "one value for each option"),
        ("ops:f:" + ":".join(f"{name}=1,2,3,4" for name in "abcde"), "1,024 combinations"),
    ],
)
def test_a_slip_in_the_text_is_named(text, words):
    with pytest.raises(InputError, match=words):
        choose_kernel(text)


def tunable(q, k, v, block, *, causal=False, scale=None, chunk=None, softcap=0.0):
    return q


tunable.layout, tunable.precision = "bhsd", "fp8"


class Layer(torch.nn.Module):
    layout = "bhsd"

    def forward(self, q, k, v, causal, block=1):
        return q


def test_a_partial_keeps_what_its_function_declares():
    kernel = UserKernel(partial(tunable, block=64), "f", "")
    assert (kernel.order, kernel.precision) == ("bhsd", "fp8")
    own = partial(tunable, block=64)
    own.layout = "bshd"
    assert UserKernel(partial(own, chunk=2), "f", "").order == "bshd"
    for layer in (Layer(), torch.compile(Layer(), backend="eager")):
        kernel = UserKernel(partial(layer, block=2), "f", "")
        assert (kernel.order, list(kernel.named)) == ("bhsd", ["causal"])
    assert list(UserKernel(partial(lambda plan, q, k, v, scale: q, 0), "f", "").named) == ["scale"]


@pytest.mark.parametrize(
    ("bound", "fields", "refusal"),
    [
        ({"causal": True}, {"causal": True}, None),
        ({"causal": True}, {}, "`causal` is bound to True, and the case needs False"),
        ({"causal": False}, {"causal": True}, "bound to False, and the case needs True"),
        ({"causal": False}, {"chunk": 4}, "bound to False, and the case needs True"),
        ({"scale": 0.25}, {}, None),
        ({"scale": None}, {}, None),
        ({"scale": 0.5}, {}, "bound to 0.5, and the case needs 0.25"),
        ({"softcap": 0.0}, {}, None),
        ({"softcap": 30}, {}, "bound to 30"),
        ({"chunk": 4}, {}, None),
        ({"chunk": 4}, {"chunk": 2}, "bound to 4, and the case needs 2"),
    ],
)
def test_a_bound_keyword_is_never_overridden(bound, fields, refusal):
    kernel = UserKernel(partial(tunable, block=1, **bound), "f", "")
    assert not kernel.named.keys() & bound.keys()
    if refusal:
        with pytest.raises(NotImplementedError, match=refusal):
            kernel.accept(case(**fields))
    else:
        assert kernel.accept(case(**fields)).order == "bhsd"


def test_a_bound_dropout_is_declined_since_the_checks_switch_it_off():
    kernel = UserKernel(partial(lambda q, k, v, dropout: q, dropout=0.1), "f", "")
    with pytest.raises(NotImplementedError, match="also call it with 0"):
        kernel.accept(case(dropout=0.1))


def test_a_bound_tile_window_is_declined_on_the_full_window():
    video = {
        "workload": "video",
        "canvas": [1, 4, 12],
        "tile": [1, 4, 4],
        "heads": 1,
        "head_dim": 16,
    }
    bound = partial(lambda q, k, v, canvas, tile, tile_window: q, tile_window=(1, 1, 1))
    kernel = UserKernel(bound, "f", "")
    assert kernel.accept(make_case(video | {"tile_window": [1, 1, 1]}))
    with pytest.raises(NotImplementedError, match="`tile_window` is bound to"):
        kernel.accept(make_case(video | {"tile_window": [1, 1, 3]}))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (partial(tunable, blok=1), "unknown option 'blok'; did you mean 'block'"),
        (partial(lambda q, k, v: q, block=1), "must name it, after q, k and v"),
        (partial(lambda q, k, v, **more: q, k=1), "unknown option 'k'"),
        (lambda qkv: qkv, r"f\(qkv\) must take q, k and v as its first three arguments"),
        (tunable, r"with :block=VALUE(.|\n)*return f\(q, k, v, block=\.\.\., causal=causal"),
        (Layer, "give an instance"),
    ],
)
def test_a_signature_that_cannot_be_served_says_what_to_do(function, words):
    with pytest.raises(InputError, match=words):
        UserKernel(function, "f", "")


def takes_anything(q, k, v, block=64, **more):
    return q


def test_a_misspelt_option_is_an_error_even_with_kwargs():
    assert import_kernel(KernelSpec(__name__, "takes_anything", {"block": 8}))
    with pytest.raises(InputError, match=r"'blok'; did you mean 'block'.*\*\*kwargs"):
        import_kernel(KernelSpec(__name__, "takes_anything", {"blok": 8}))
    assert UserKernel(partial(takes_anything, warps=4), "f", "")  # the user's own code may do so


def test_the_suggested_wrappers_work():
    def theirs(query, key, value, sm_scale, is_causal=False, block=64):
        return sm_scale, is_causal

    with pytest.raises(InputError, match="did you mean 'scale'") as raised:
        UserKernel(theirs, "theirs", "")
    names = {"theirs": theirs}
    exec(textwrap.dedent(str(raised.value).rpartition("\n\n")[2]), names)
    assert list(UserKernel(names["wrapper"], "wrapper", "").named) == ["scale", "causal"]
    assert names["wrapper"](0, 0, 0, scale=0.5, causal=True) == (0.5, True)

    names = {"theirs": partial(theirs, sm_scale=1)}
    with pytest.raises(NotImplementedError) as raised:
        UserKernel(names["theirs"], "theirs", "").accept(case(causal=True))
    assert eval(str(raised.value).partition("wrap it: ")[2], names)(0, 0, 0, True) == (1, True)


def test_a_missing_module_is_bad_input_and_a_missing_dependency_is_not(tmp_path, monkeypatch):
    (tmp_path / "needs_more.py").write_text("import absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    with pytest.raises(InputError, match=r"no module json\.absent is installed"):
        import_kernel(KernelSpec("json.absent", "f"))
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        import_kernel(KernelSpec("needs_more", "f"))


@pytest.mark.parametrize("source", ["mine.py", "mine", "my.ops"])
def test_the_reproduce_command_names_one_series(source):
    from attncore.report.reproduce import reproduce_command
    from tests.synthetic import result

    (spec,) = parse_kernels(f"{source}:f:eps=0.5:mode='a b'")
    settings = None if spec.file else f'{{"module": "{source}"}}'
    command = reproduce_command(result(spec.name, 1, columns={"settings": settings}))
    assert shlex.split(command, comments=True)[-1] == f"--kernel={spec.text}"
