from types import SimpleNamespace

import huggingface_hub
from huggingface_hub.utils import XetTokenType, _xet, validate_hf_hub_args

from kernel_lock.hook.job_lock import JobLock
from kernel_lock.hook.patches import hub as hub_patches
from kernel_lock.hook.session import Session
from tests.unit.make import lock, model, refusal


def test_a_download_that_is_built_in_an_unknown_way_reads_no_model(write):
    answers = Session(JobLock(write(lock(model())))).answers()
    module = SimpleNamespace(hf_hub_download=lambda repo_id, repo_type=None: "stock")
    hub_patches.patch_file_download(
        module, lambda kind="model": answers if kind == "model" else None
    )
    assert "doesn't recognise" in refusal(module.hf_hub_download, "org/model")[0]
    assert module.hf_hub_download("org/data", repo_type="dataset") == "stock"


def test_xet_gets_no_address_to_read_an_unlocked_model(write):
    answers = Session(JobLock(write(lock(model())))).answers()
    address = validate_hf_hub_args(_xet.xet_connection_info_refresh_url.__wrapped__)
    module = SimpleNamespace(xet_connection_info_refresh_url=address)
    hub_patches.patch_xet(module, lambda kind="model": answers if kind == "model" else None)
    repo = {"repo_id": "org/other", "repo_type": "model", "revision": "main"}
    assert "is not in" in refusal(address, token_type=XetTokenType.READ, **repo)[0]
    assert "xet-write-token" in address(token_type=XetTokenType.WRITE, **repo)


def test_a_package_that_keeps_its_downloads_elsewhere_is_refused(write):
    answers = Session(JobLock(write(lock(model())))).answers()
    homes = dict(huggingface_hub._SUBMOD_ATTRS)
    hub_patches.check_layout(
        SimpleNamespace(_SUBMOD_ATTRS=homes),
        lambda kind="model": answers if kind == "model" else None,
    )
    homes["_file_download"] = homes.pop("file_download")
    package = SimpleNamespace(_SUBMOD_ATTRS=homes)
    assert (
        "doesn't recognise"
        in refusal(
            hub_patches.check_layout,
            package,
            lambda kind="model": answers if kind == "model" else None,
        )[0]
    )
    hub_patches.check_layout(package, lambda *_: None)
