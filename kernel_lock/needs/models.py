"""What a model asks for: transformers builds it with no weights, and its tables say the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernel_lock.environment.interpreter import ScriptError, run_script
from kernel_lock.errors import KernelLockError
from kernel_lock.lock.asker import Need
from kernel_lock.needs.configs import Config, sections
from kernel_lock.needs.packages import PackageCode
from kernel_lock.needs.requests import KernelRequests
from kernel_lock.needs.transformers import DEVICES, Transformers

Options = Mapping[str, str | bool]

_DISPATCH = "/attention_dispatch.py"
# Other methods of quantization are handled by the modules that bear their name.
_FP8_MODULES = ("finegrained_fp8", "deepgemm")
_FILES_THAT_NAME = {
    "quantization": ("quantizers/auto.py",),
    "experts-implementation": ("integrations/moe.py", "integrations/finegrained_fp8.py"),
}
# Continuous batching switches a model to the first of these that it can get.
_BATCHING_ATTENTION = ("flash_attention_3", "flash_attention_2")


@dataclass(frozen=True)
class Load:
    """One configuration, and the choices with which it is loaded."""

    config: Config
    options: Options

    @property
    def is_of_diffusers(self) -> bool:
        return "_class_name" in self.config

    def settings(self, key: str, option: str) -> list[str]:
        """The option's value if it is given, else those of every part of the configuration."""
        if option in self.options:
            return [str(self.options[option])]
        values = [each.get(key) or each.get(f"_{key}") for each in sections(self.config)]
        values += [value for each in values if isinstance(each, dict) for value in each.values()]
        return sorted({value.strip() for value in values if isinstance(value, str)})

    @property
    def attention(self) -> dict[str, bool]:
        """Each setting that a job may resolve, and whether it can do without it."""
        chosen = self.settings("attn_implementation", "attn-implementation")
        tried = _BATCHING_ATTENTION if self.options.get("continuous-batching") else ()
        return {**dict.fromkeys(tried, True), **dict.fromkeys(chosen, False)}

    @property
    def files(self) -> Iterator[str]:
        """The start of each path in transformers whose calls these settings lead to."""
        for method in map(str.lower, self.settings("quant_method", "quantization")):
            for module in _FP8_MODULES if method in ("fp8", "mxfp8") else [method]:
                yield from (f"integrations/{module}", f"quantizers/quantizer_{module}")
        for experts in self.settings("experts_implementation", "experts-implementation"):
            yield f"integrations/{experts.partition('_')[0]}.py"
        if self.options.get("continuous-batching"):
            yield "generation/continuous_batching/"


def build_models(loads: Sequence[Load], library: Transformers, python: str | None) -> list[Any]:
    """For each, what `scripts/meta_model.py` reports. They share a process, slow to start."""
    if not (library.has_torch and library.has_layers):
        lacking = "a `kernels` that it accepts" if library.has_torch else "torch"
        return [{"failure": f"it needs {lacking}", "is_environment": True} for _ in loads]
    models = [{"config": load.config, "attention": [*load.attention]} for load in loads]
    fallbacks = {device: library.attention_fallbacks(device) for device in DEVICES}
    try:
        return list(run_script("meta_model", [models, fallbacks], purpose="build", python=python))
    except ScriptError as error:
        return [{"failure": error.reason, "is_environment": True} for _ in loads]


def _refuse_unknown_options(load: Load, library: Transformers) -> None:
    """A misspelt one would lock nothing, in silence."""
    for option, files in _FILES_THAT_NAME.items():
        value = str(load.options.get(option, "eager"))
        if value != "eager" and not library.mentions(value, *files):
            raise _unknown_value(str(library), option, value)


def _unknown_value(library: str, option: str, value: object) -> KernelLockError:
    return KernelLockError(
        f"{library} knows no `{value}` for `{option}`", "give it the value that your job passes"
    )


def add_model(requests: KernelRequests, load: Load, built: Any, library: Transformers) -> None:
    _refuse_unknown_options(load, library)
    uses_layers = load.options.get("use-kernels", library.uses_layers_by_default)
    library.add_calls(requests, library.calls_in([*load.files]))
    if "failure" in built:
        _add_estimate(requests, load, built, library)
    else:
        calls = library.calls_in(built["files"])
        library.add_calls(requests, (call for call in calls if call.kind != "compatible"))
        _add_resolved_attention(requests, load, built["attention"], library)
    if uses_layers:
        library.add_layers(requests, built.get("layers"))
    if "auto_map" in load.config:
        requests.notes.append("its remote code was not read; `run --record` sees what that loads")


def _add_resolved_attention(
    requests: KernelRequests, load: Load, resolved: Any, library: Transformers
) -> None:
    for setting, optional in load.attention.items():
        outcomes = [(device, each) for device, parts in resolved[setting].items() for each in parts]
        refusals = [each["refusal"] for _, each in outcomes if "refusal" in each]
        if len(refusals) == len(outcomes) and load.options.get("attn-implementation") == setting:
            raise KernelLockError(
                f"{library} refuses `{setting}` for this model: {refusals[0]}",
                "give `attn-implementation` the value that your job passes to `from_pretrained`",
            )
        devices: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
        for device, outcome in outcomes:
            if "request" in outcome:
                devices[tuple(outcome["request"])].append(device)
        for request, asking in devices.items():
            library.add_attention_request(requests, request, asking, optional=optional)


def _add_estimate(requests: KernelRequests, load: Load, built: Any, library: Transformers) -> None:
    """The most that the configuration could need, but for its layers."""
    requests.estimated = True
    requests.lacks_a_library |= "is_environment" in built
    requests.notes.append(
        f"{library} can't build it ({built['failure']}), so this is the most that it could need"
    )
    types = (str(each["model_type"]) for each in sections(load.config) if "model_type" in each)
    calls = library.calls_in([f"models/{name.replace('-', '_')}/" for name in types])
    has_flash = any("flash" in setting for setting in load.attention)
    library.add_calls(requests, (call for call in calls if has_flash or call.kind != "compatible"))
    for setting, optional in load.attention.items():
        library.add_attention(requests, setting, optional=optional)


def add_diffusers_model(
    requests: KernelRequests, load: Load, diffusers: Callable[[], PackageCode]
) -> None:
    """Its kernels come from its quantization and its attention backend alone."""
    for method in load.settings("quant_method", "quantization"):
        for call in diffusers().calls(f"/quantizers/{method.partition('_')[0]}/"):
            requests.add_call(call, Need(optional=True))
    if backend := load.options.get("attention-backend"):
        code = diffusers()
        if not any(f'= "{backend}"' in text for text in code.texts(_DISPATCH)):
            raise _unknown_value(str(code), "attention-backend", backend)
        for call in code.calls(_DISPATCH):
            if any(key.lower().endswith(f".{backend}") for key in call.keys):
                requests.add_call(call, Need(optional=True))
