"""`doctor PATH`."""

import json

from tests.support import HERE, RELU, publish

IMPORT = "from kernels import get_kernel\n"


def test_an_unpacked_image(box, hub):
    image = box.folder / "image"
    packages = image / "opt/venv/lib/python3.12/site-packages"
    (packages / "kernels-0.12.3.dist-info").mkdir(parents=True)
    (packages / "theirs.py").write_text(f'{IMPORT}get_kernel("me/op")')
    for name, inside in (("me--op", f"build/{HERE}"), ("Qwen--Qwen3", "onnx")):
        (image / f"root/.cache/huggingface/hub/models--{name}/snapshots/{'a' * 40}/{inside}").mkdir(
            parents=True
        )
    files = [{"filename": "build/torch-cuda/a.py", "blob_id": "b" * 40}]
    (image / "hf-kernels.lock").write_text(
        json.dumps([{"repo_id": "me/op", "sha": "a" * 40, "files": files}], indent=1)
    )
    (image / "loop").symlink_to(image)
    (image / "binary").write_bytes(b"\0kernels==0.12")
    publish(hub, kind="model")
    box.cli("add", RELU, cwd=image)

    findings = box.json("doctor", image, status=1)["findings"]
    assert [each["code"] for each in findings] == [
        "legacy-lock",
        "legacy-pin",
        "old-kernels",
        "legacy-cache",
    ]
    assert box.cli("doctor", ".", cwd=image, status=1).out.startswith(
        "hf-kernels.lock:4: problem: me/op"
    )


def test_a_clean_tree_and_a_wrong_path(locked):
    assert locked.cli("doctor", ".").out.startswith("ok: nothing in 2 files")
    assert "absent does not exist" in locked.refused("doctor", "absent")
