"""How a backend says what it can do. Whatever it does not declare is refused, in a sentence."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from attncore.backends.layout import Layout, Order
from attncore.cases.case import Case
from attncore.cases.workloads import WORKLOADS

# A device's architecture, or arch, is the major number of its compute capability.
CPU = 0
ANY_GPU = range(1, 100)
ANY_DEVICE = range(100)
AMPERE_ON = (8, 9, 10, 11, 12)
HOPPER = (9,)
WITH_FP8 = (9, 10, 11, 12)  # 8.9 has FP8 arithmetic too, but the rest of 8.x does not

UNPAGED = ("dense", "varlen", "video")
PAGED = ("decode", "paged")
ANY_DTYPE = ("fp16", "bf16", "fp32")
INSTALL_VLLM = "pip install vllm  # in an environment of its own, since it brings its own torch"


def arch_from(capability: str | None) -> int:
    """From the `capability` column, which is empty for a CPU."""
    major = (capability or "").partition(".")[0]
    return int(major) if major.isdecimal() else CPU


@dataclass(frozen=True)
class Limit:
    """A rule on sizes. `refusal` follows the backend's name, and may use `{case}`."""

    allows: Callable[[Case], object]
    refusal: str


@dataclass(frozen=True)
class Call:
    """One way of calling a library, and the cases that it is right for."""

    function: str  # in the library's adapter
    workloads: Collection[str]
    order: Order
    features: Collection[str] = ()  # the members of `Case.features` that it applies
    backward: bool = False
    dtypes: Collection[str] = ("fp16", "bf16")
    archs: Collection[int] = AMPERE_ON
    limits: tuple[Limit, ...] = ()
    # A shortcut for some cases says which. It is passed over for the rest, with no refusal.
    when: Callable[[Case], object] = lambda case: True
    trim: bool = False  # as in `Layout`
    fused: bool = False  # it has an entry point for packed QKV
    joined_cache: bool = False  # as in `Layout`
    new_tokens: bool = False  # as in `Layout`
    fp8_query: bool = False  # as in `Layout`, on an FP8 cache
    scratch_bytes: Callable[[Case], int] = lambda case: 0
    note: str = ""  # what a reader of its times should know

    def objections(self, case: Case) -> list[str]:
        """Why it cannot run a case of one of its workloads, whatever the device."""
        said = [_lacks(feature) for feature in sorted(case.features - set(self.features))]
        if case.dtype not in self.dtypes:
            said.append(f"takes {' and '.join(self.dtypes)} only")
        if case.backward and not self.backward:
            said.append("has no backward pass")
        broken = (limit for limit in self.limits if not limit.allows(case))
        return said + [limit.refusal.format(case=case) for limit in broken]

    def layout(self, case: Case) -> Layout:
        fused = self.fused and case.packed_qkv and case.group == 1
        return Layout(
            self.order,
            trim=self.trim,
            documents=bool(case.pack_len)
            and "mask_mod" in self.features
            and not case.batch_invariant,
            fused=fused,
            joined_cache=self.joined_cache,
            new_tokens=self.new_tokens,
            fp8_query=self.fp8_query and bool(case.kv_dtype),
            scratch_bytes=self.scratch_bytes(case),
        )


@dataclass(frozen=True)
class Backend:
    name: str
    about: str
    # From Okabe and Ito's and Paul Tol's colour-blind-safe sets. Backends that usually share a
    # chart are the furthest apart.
    colour: str | None
    calls: tuple[Call, ...]  # the first that fits a case is used; a plug-in has none
    install: str = ""  # empty: it comes with PyTorch
    options: Mapping[str, Callable[[str], object]] = field(default_factory=dict)
    fixed: Mapping[str, object] = field(default_factory=dict)  # the options that the name implies
    # The calls that replace `calls` under an option, by its setting, such as "backend=xqa".
    variants: Mapping[str, tuple[Call, ...]] = field(default_factory=dict)
    compiles: bool = False  # it builds code with the C compiler of the machine that it runs on
    compile_s: float = 0  # roughly, for every new shape
    yardstick: bool = False  # it is there to be compared with, and is never the fastest
    specialist: bool = False  # it is for a few cases only, and is not tried on others by default
    approximate: bool = False  # on every case
    sources: str = ""  # a glob of the files of attncore that it runs, besides its adapter
    # `table.py` fills in the rest.
    module: str = ""  # its adapter, or the module of a plug-in's function
    function: str = ""  # a plug-in's
    distribution: str | None = None  # the package that added it, if it is a plug-in

    @property
    def workloads(self) -> list[str]:
        if self.distribution:
            return list(WORKLOADS)
        return [name for name in WORKLOADS if any(name in c.workloads for c in self.calls)]

    def device_refusal(self, arch: int) -> str | None:
        """Why it can run nothing on a device."""
        if self.distribution or any(arch in call.archs for call in self.calls):
            return None
        if arch == CPU:
            return "it needs an NVIDIA GPU"
        able = sorted({major for call in self.calls for major in call.archs})
        wanted = ", ".join(f"{major}.x" for major in able)
        return f"it needs compute capability {wanted}; this GPU has {arch}.x"

    def call_for(self, case: Case, arch: int | None = None) -> Call | None:
        """The call that runs a case on a device; with no device, on some device."""
        calls = self._calls(case, arch)
        return next((call for call in calls if not call.objections(case)), None)

    def refusal(self, case: Case, arch: int | None = None) -> str | None:
        """Why it cannot run a case. A plug-in's signature says that, once it is imported."""
        if self.distribution or self.call_for(case, arch):
            return None
        calls = self._calls(case, arch)
        if not (calls or self.call_for(case)):  # another device would not help, so say what would
            calls = self._calls(case, None)
        lacking = [f"does not run the {case.workload} workload"]
        why = min((call.objections(case) for call in calls), key=len, default=lacking)[0]
        if arch is not None and self.call_for(case):
            why += " on a CPU" if arch == CPU else f" on compute capability {arch}.x"
        elif any(why == _lacks(feature) for call in self.calls for feature in call.features):
            why += " in such a case"
        return f"{self.name} {why}"

    def _calls(self, case: Case, arch: int | None) -> list[Call]:
        return [
            call
            for call in self.calls
            if case.workload in call.workloads
            and (arch is None or arch in call.archs)
            and call.when(case)
        ]


_FEATURE_NAMES = {
    "two_sided_window": "a two-sided window",
    "uneven_tiles": "a tile that does not divide the canvas",
}


def _lacks(feature: str) -> str:
    if feature == "tile_window":
        return "is dense: it runs only the full window"
    return f"does not apply {_FEATURE_NAMES.get(feature, f'`{feature}`')}"
