import textwrap

import pytest

from kernel_lock.needs.calls import ATTENTION_AT_RUN_TIME, find_calls

IMPORT = "from kernels import get_kernel\n"
AT_RUN_TIME = "its repository is known only at run time"


@pytest.fixture
def calls(tmp_path):
    def calls(code):
        (tmp_path / "lib").mkdir()
        (tmp_path / "lib" / "__init__.py").write_text("from .names import RELU as TOP")
        (tmp_path / "lib" / "names.py").write_text("RELU = 'org/relu'")
        code = code if isinstance(code, bytes) else (IMPORT + textwrap.dedent(code)).encode()
        (tmp_path / "lib" / "job.py").write_bytes(code)
        return find_calls(tmp_path, ["lib/job.py"])

    return calls


@pytest.mark.parametrize(
    "code",
    [
        "get_kernel('org/relu', version=1)",
        "get_kernel('org/relu', None, 1, **trust)",
        "import kernels as k; k.has_kernel(repo_id='org/relu', version=1)",
        "from kernels import get_kernel as load; load('org/relu', version=1)",
        "LayerRepository('org/relu', layer_name='Relu', version=1)",
        "ORG = 'org'; V: int = 1; get_kernel(f'{ORG}/re' + 'lu', version=V)",
        "T = {'a': ('org/relu', 1)}; get_kernel(T['a'][0], version=T['a'][1])",
        "def f():\n name = 'org/relu'\n get_kernel(name, version=1)\ndef g(name): pass",
        "class A:\n REPO = 'org/relu'\n def f(self): get_kernel(self.REPO, version=1)",
        "class A:\n REPO = 'org/relu'\nget_kernel(A.REPO, version=1)",
        "from .names import RELU; get_kernel(RELU, version=1)",
        "from . import names; get_kernel(names.RELU, version=1)",
        "from . import TOP; get_kernel(TOP, version=1)",
        "import lib.names; get_kernel(lib.names.RELU, version=1)",
        b"\xef\xbb\xbfimport kernels\r\nkernels.get_kernel('org/relu', version=1)\r\n",
        b"# coding: latin-1\n# \xe9\nget_kernel('org/relu', version=1)",
    ],
)
def test_a_request_is_read_through_simple_constants(calls, code):
    assert [(c.kind, c.name, c.revision, c.version) for c in calls(code)] == [
        ("load", "org/relu", None, 1)
    ]


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("R = 'org/relu'\ndef f(R): get_kernel(R, version=1)", AT_RUN_TIME),
        ("T = {'r': 'org/a'}\ndef f(): T['r'] = x\nget_kernel(T['r'], version=1)", AT_RUN_TIME),
        ("class A:\n R = 'o/a'\n def f(self): get_kernel(self.R)\nclass B(A): R = x", AT_RUN_TIME),
        ("from compat import has_kernel\nfor r in x: has_kernel(r, version=1)", AT_RUN_TIME),
        ("partial(get_kernel, 'org/a', version=1)", "it is called from elsewhere"),
        ("load(attn_implementation = args.attention)", ATTENTION_AT_RUN_TIME),
        ("R = 'org/a'\ndef f():\n global R\n R = x\nget_kernel(R, version=1)", AT_RUN_TIME),
        ("R, S = 'org/a', 'org/b'\nget_kernel(R, version=1)", AT_RUN_TIME),
        ("R = R\nget_kernel(R, version=1)", AT_RUN_TIME),
        ("get_kernel('org/a', version=f())", "the version of org/a is known only at run time"),
        ("get_kernel('org/a', **options)", "the version of org/a is known only at run time"),
        ("get_kernel(", "this is not valid Python here"),
    ],
)
def test_what_only_a_run_can_tell_is_listed(calls, code, why):
    assert [(call.kind, call.name) for call in calls(code)] == [("unknown", why)]


def test_each_constant_that_a_branch_may_choose_counts(calls):
    code = """
        get_kernel("org/a" if x else "org/b", version=1)
        if x:
            attention = "org/c"
        else:
            attention = "org/d" if y else args.attention
        model.set_attn_implementation(attention)
    """
    names = [call.name for call in calls(code)]
    assert names == ["org/a", "org/b", "org/c", "org/d", ATTENTION_AT_RUN_TIME]


def test_prose_and_other_libraries_are_passed_over(calls):
    code = """
        # get_kernel('org/a', version=1)
        "get_kernel('org/b', version=1)"
        manager.get_kernel(kernel_id)
    """
    assert calls(code) == []


def test_a_mapping_of_layers_tells_the_device(calls):
    code = """
        MAPPING = {"Norm": {
            "mps": LayerRepository("org/a", version=1),
            Device(type="rocm"): {Mode.TRAINING: LayerRepository("org/b", revision="main")},
        }}
    """
    assert [(c.location, str(c.when)) for c in calls(code)] == [
        ("lib/job.py:4", "metal"),
        ("lib/job.py:5", "rocm"),
    ]


def test_requests_through_transformers(calls):
    code = """
        Model.from_pretrained(name, attn_implementation="org/attn@v2")
        Model.from_pretrained(name, attn_implementation="sdpa")
        model.set_attn_implementation("flash_attention_3")
        lazy_load_kernel("deep-gemm")
    """
    assert [(call.kind, call.name) for call in calls(code)] == [
        ("attention", "org/attn@v2"),
        ("attention", "flash_attention_3"),
        ("lazy", "deep-gemm"),
    ]
