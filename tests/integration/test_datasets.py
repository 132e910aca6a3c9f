"""Unchanged code gets the pinned rows. Stock at the pinned commit gives the expected ones."""

import json
from tempfile import TemporaryDirectory, mkdtemp

import pytest
import tomllib

from dev.localhub import data
from kernel_lock.lock.reader import read_lock
from tests import environments
from tests.loopback import only_loopback  # noqa: F401
from tests.support import JOBS

pytestmark = pytest.mark.full

NAME = "acme/notes"
TEXTS = f"import datasets; print(*datasets.load_dataset({NAME!r}, split='train')['text'])"
FIRST = "first en train 0 first en train 2 first en train 1 first en train 3"


def publish(hub, mark):
    def splits(config):
        return {split: data.rows(f"{mark} {config} {split}", 4) for split in ("train", "test")}

    def lines(name):
        return data.json_lines(data.rows(f"{mark} {name}"))

    hub.publish("acme/bare@main", {f"{n}.jsonl": lines(n) for n in ("train", "dev")}, "dataset")
    names = ("first", "second")
    card = data.card(*({"config_name": name, "data_files": f"{name}.zip"} for name in names))
    archives = {f"{name}.zip": data.zipped({"rows.jsonl": lines(name)}) for name in names}
    hub.publish("acme/zipped@main", {"README.md": card, **archives}, "dataset")
    files = data.pushed({name: splits(name) for name in ("en", "fr", "de")}, shards=2, default="en")
    extra = {f"extra/{name}.jsonl": lines(name) for name in "ab"}
    extra["extra/more.zip"] = archives["first.zip"]
    return hub.publish(f"{NAME}@main", files | extra, "dataset")


def load(box, *ways, **variables):
    process = box.start(box.python, JOBS / "load_data.py", *ways, **variables).finish()
    return json.loads(process.out)


@pytest.fixture
def notes(box, hub):
    """Return a project that has locked the default config, whose branch has since moved."""
    box.variables["PINNED"] = publish(hub, "first")
    box.cli("add", "--dataset", NAME)
    publish(hub, "moved")
    return box


@pytest.fixture(scope="session", params=environments.DATASETS)
def python(request):
    return environments.with_datasets(request.param)


@pytest.fixture
def short_folder():
    """Yield a folder for sockets, whose paths can have only about 100 bytes."""
    with TemporaryDirectory() as folder:
        yield folder


def test_each_way_of_loading_gives_the_pinned_rows_with_no_request(python, box, hub, short_folder):
    # huggingface_hub 1.33 takes a CDN that has the Hub's host name for the Hub itself.
    box.variables["HF_ENDPOINT"] = hub.url.replace("127.0.0.1", "localhost")
    commit = box.variables["PINNED"] = publish(hub, "first")
    box.cli("add", "--dataset", NAME, "--dataset", "acme/bare")
    box.cli("add", "--dataset", NAME, "--config", "fr", "--data-files", "extra/*")
    box.cli("add", "--dataset", "acme/zipped", "--config", "second")
    assert not box.cache.exists()
    reference, node = box.elsewhere("stock"), box.elsewhere("node")
    for each in (box, reference, node):
        each.python = python
        each.variables |= {"PINNED": commit, "TMPDIR": mkdtemp(dir=short_folder)}
    expected = load(reference, COMMIT=commit)

    publish(hub, "moved")
    newer = load(box, "name", "config", "data_files", "hf path", "url", "no card", "zip")
    assert all("moved" in json.dumps(each) for each in newer.values())
    box.cli("bundle", box.folder / "job.tar")
    hub.take_counts()
    assert load(box, KERNEL_LOCK=box.project) == expected
    assert not hub.take_counts()
    assert load(box, *newer) == newer  # Jobs without the lock still follow the Hub.

    hub.stop()
    node.cli("sync", "--from", box.folder / "job.tar")
    assert load(node, KERNEL_LOCK=node.project, HF_HUB_OFFLINE=1) == expected


def test_what_is_not_locked_is_refused_though_the_cache_has_its_rows(notes):
    others = "import datasets; datasets.load_dataset('acme/bare'); " + TEXTS.replace(
        "split", "name='fr', split"
    )
    notes.start(notes.python, "-c", others).finish()
    notes.cli("sync")
    code = f"""
        import datasets
        unlocked = [("acme/bare",), ("acme/bare", "de"), ("acme/bare", None, "de", "*.csv")]
        for arguments in [*unlocked, ({NAME!r}, "fr"), ("buckets/acme/box",)]:
            try:
                datasets.load_dataset(*arguments)
            except BaseException as error:
                print(type(error).__name__, str(error).replace("\\n", " "))
    """
    unlocked, config, files, uncarried, bucket = notes.job(code, HF_HUB_OFFLINE=1).out.splitlines()
    assert unlocked.startswith("KernelLockError the data set acme/bare@main is not in")
    assert "`kernel-lock add --dataset acme/bare`" in unlocked
    assert "`kernel-lock add --dataset acme/bare --config de`" in config
    assert "`kernel-lock add --dataset acme/bare --data-files 'de/*.csv'`" in files
    assert uncarried.startswith("ModelFileError")
    assert f"`kernel-lock add --dataset {NAME} --config fr`" in uncarried
    assert "acme/box is a bucket" in bucket


def test_a_failure_never_leads_to_the_newest_prepared_rows(notes):
    assert notes.start(notes.python, "-c", TEXTS).finish().out.startswith("moved")
    notes.cli("sync")
    failing = f"import datasets.load; datasets.load.DatasetCard = None\n{TEXTS}"
    assert "AttributeError" in notes.job(failing, status=1).err


def test_prepared_rows_are_made_once_and_again_after_a_change(notes):
    notes.variables["HF_DATASETS_CACHE"] = "../.cache/huggingface/datasets"
    assert notes.job(TEXTS).out.strip() == FIRST
    (arrow,) = notes.folder.glob(".cache/huggingface/datasets/**/*-train.arrow")
    made = arrow.stat().st_ino
    arrow.touch()  # As a copy of the cache would.
    assert notes.job(TEXTS).out.strip() == FIRST and arrow.stat().st_ino == made

    arrow.write_bytes(edited := arrow.read_bytes().replace(b"first", b"other"))
    job = notes.job(TEXTS, HF_HUB_OFFLINE=1)
    assert job.out.strip() == FIRST and "was moved to" in job.err
    (kept,) = notes.folder.glob(".cache/**/set-aside/**/*-train.arrow")
    assert kept.read_bytes() == edited


def test_pictures_are_read_from_verified_files_only(python, box, hub):
    archive = data.zipped({f"{name}.png": data.picture(n) for n, name in enumerate("ab")})
    hub.publish("acme/packed@main", {"train.zip": archive}, "dataset")
    hub.publish("acme/loose@main", {"train/a.png": data.picture(2)}, "dataset")
    box.cli("add", "--dataset", "acme/packed", "--dataset", "acme/loose")
    box.python = python
    code = """
        import datasets
        for name in ("acme/packed", "acme/loose"):
            rows = datasets.load_dataset(name, download_config=datasets.DownloadConfig())["train"]
            print(*(row["image"].getpixel((0, 0)) for row in rows), end=" ")
    """
    assert box.job(code).out == "0 1 2 "
    for unpacked in box.folder.glob(".cache/**/b.png"):
        unpacked.write_bytes(data.picture(9))
    next(box.cache.glob("*/snapshots/*/train/a.png")).write_bytes(data.picture(9))
    assert box.job(code, HF_HUB_CACHE=box.folder / "another").out == "0 1 2 "


def test_a_lock_leaves_alone_the_kinds_that_it_lacks_and_what_it_allows(notes, hub):
    hub.publish("acme/tiny@main", {"config.json": b"{}"}, "model")
    (notes.project / "own.jsonl").write_bytes(data.json_lines(data.rows("own", 1)))
    code = """
        import datasets, huggingface_hub
        huggingface_hub.hf_hub_download("acme/tiny", "config.json")
        print(datasets.load_dataset("json", data_files="own.jsonl")["train"][0]["text"])
        print(datasets.load_dataset("acme/bare")["train"][0]["text"])
    """
    notes.pyproject.write_text(f'{notes.pyproject.read_text()}unlocked-datasets = ["acme/b*"]\n')
    notes.cli("lock")
    for offline in (0, 1):
        assert notes.job(code, HF_HUB_OFFLINE=offline).out == "own 0\nmoved train 0\n"
    notes.cli("remove", "--dataset", NAME)
    notes.cli("add", "--model", "acme/tiny", "--only", "config.json")
    assert notes.job(TEXTS).out.startswith("moved")


def test_a_recording_declares_configs_and_globs_and_carries_nothing_that_it_streams(box, hub):
    box.variables["PINNED"] = publish(hub, "first")
    ways = ["config", "streaming", "hf path", "no card", "zip"]
    job = [box.python, JOBS / "load_data.py", *ways]
    recorded = json.loads(box.cli("run", "--record", "--files", "--", *job).out)
    assert box.pyproject.read_text().split("datasets = ")[1] == (
        "[\n"
        '    { name = "acme/notes", configs = ["fr"], data-files = ["extra/*.jsonl"] },\n'
        '    { name = "acme/notes", streaming = true },\n'
        '    "acme/bare",\n'
        '    { name = "acme/zipped", configs = ["second"] },\n'
        "]\n"
    )
    carried = {path for pin in read_lock(box.lock).datasets.values() for path in pin.files}
    assert not any(path.startswith("en/") for path in carried)

    publish(hub, "moved")
    node = box.elsewhere("node")
    node.cli("sync")
    hub.take_counts()
    assert load(node, *ways, KERNEL_LOCK=node.project) == recorded
    assert all("/en/" in each.path for each in hub.requests if each.kind != "cdn")
    assert not [*node.cache.glob("datasets--acme--notes/snapshots/*/en")]
    offline = node.job(TEXTS.replace("split", "streaming=True, split"), 1, HF_HUB_OFFLINE=1)
    assert "is streamed from the Hub" in offline.err


def test_a_recording_with_no_hub_takes_one_trip(box, hub):
    publish(hub, "first")
    code = TEXTS.replace("split", "name='fr', split")
    box.spawn("run", "--record", "--files", box.python, "-c", code, HF_HUB_OFFLINE=1).finish(1)
    box.cli("add", "--from", "kernel-lock-wanted.jsonl")
    box.cli("sync")
    assert box.job(code, HF_HUB_OFFLINE=1).out.startswith("first fr")


def test_a_recording_of_file_after_file_ends_by_declaring_their_folder(box, hub):
    files = {f"clips/{number:02}.wav": b"%d" % number for number in range(12)}
    hub.publish(
        "acme/clips@main", {"README.md": data.card(), "other/x.wav": b"", **files}, "dataset"
    )
    code = f"""
from huggingface_hub import hf_hub_download
for path in {[*files]}:
    hf_hub_download("acme/clips", path, repo_type="dataset")
"""
    box.cli("run", "--record", "--files", box.python, "-c", code)
    declared = box.pyproject.read_text()
    assert '"clips/*"' in declared and "clips/08.wav" not in declared and "other" not in declared


def test_the_record_of_what_ran_and_the_api_name_the_commit(notes):
    report = notes.folder / "ran.jsonl"
    code = f"{TEXTS}\nimport kernel_lock; print(*vars(*kernel_lock.pins_read()).values())"
    named = notes.job(code, KERNEL_LOCK_REPORT=report).out.splitlines()[1].split()
    commit = notes.variables["PINNED"]
    assert named == ["dataset", f"{NAME}@main", commit, NAME]
    (event,) = map(json.loads, report.read_text().splitlines())
    assert (event["event"], event["spec"], event["commit"]) == ("dataset", f"{NAME}@main", commit)


def test_a_builder_is_recorded_by_its_config_and_as_it_is_used(box, hub):
    publish(hub, "first")
    code = f"""if True:
        import datasets
        datasets.load_dataset_builder({NAME!r}, "fr").download_and_prepare()
        datasets.get_dataset_split_names({NAME!r}, "de")
    """
    box.cli("run", "--record", "--files", box.python, "-c", code)
    assert tomllib.loads(box.pyproject.read_text())["tool"]["kernel-lock"]["datasets"] == [
        {"name": NAME, "configs": ["fr"]},
        {"name": NAME, "configs": ["de"], "streaming": True},
    ]


def test_an_edit_of_the_locked_card_does_not_undo_a_newer_one(notes, hub):
    code = f"""
        import huggingface_hub.repocard as cards
        cards.upload_file = lambda **_: print("pushed")
        cards.RepoCard.validate = lambda *_, **__: None
        cards.DatasetCard.load({NAME!r}).push_to_hub({NAME!r})
    """
    assert notes.job(code).out == "pushed\n"
    hub.publish(f"{NAME}@main", {"README.md": data.card(license="other")}, "dataset")
    assert "which pushing it would undo" in notes.job(code, status=1).err


def test_a_lock_that_is_activated_late_is_not_served_the_listings_of_the_head(notes, hub):
    hub.publish(f"{NAME}@main", {"en/train-00000-of-00002.parquet": b"short"}, "dataset")
    code = f"""if True:
        import huggingface_hub, kernel_lock
        for step in (int, kernel_lock.activate):
            step()
            print(len(huggingface_hub.HfFileSystem().glob("datasets/{NAME}/en/*")))
    """
    assert notes.start(notes.python, "-c", code).finish().out == "1\n4\n"


def test_of_a_huge_repository_a_job_gets_whole_configs_or_a_refusal(python, box, hub):
    def lines(name):
        return data.json_lines(data.rows(name, 1))

    # Each shard is there in two formats, of which `datasets` prefers the one that is listed last.
    shards = (f"all/big-{n}.{suffix}" for n in range(1_100) for suffix in ("csv", "jsonl"))
    files = dict.fromkeys(shards, b"text\nbig\n")
    files |= {f"all/{name}-{n}.jsonl": lines(f"{name} {n}") for name in "ab" for n in range(2)}
    files |= {f"{name}/{s}.jsonl": lines(f"{name} {s}") for name in "cd" for s in ("train", "test")}
    card = data.card(
        *({"config_name": name, "data_files": f"all/{name}-*"} for name in ("big", "a", "b")),
        *({"config_name": name, "data_dir": name} for name in "cd"),
    )
    hub.publish("acme/corpus@main", {"README.md": card, **files}, "dataset")
    add = ("add", "--dataset", "acme/corpus")
    box.cli(*add, "--config", "a", "--config", "c", "--data-files", "d/train*")
    box.cli(*add, "--config", "b", "--streaming")
    assert box.lock.stat().st_size < 10_000
    box.cli("check", HF_HUB_OFFLINE=1)
    box.cli("sync")
    hub.take_counts()
    box.python = python
    code = """
        import datasets, huggingface_hub
        configs = [{"name": name} for name in ("a", "b", "c", "d", "big")]
        for choice in [*configs, {"data_files": "all/*1.jsonl"}, {"data_dir": "all"}]:
            try:
                splits = datasets.load_dataset("acme/corpus", streaming=True, **choice)
                print([row["text"] for rows in splits.values() for row in rows])
            except BaseException as error:
                print(error.remedy.removeprefix("run `kernel-lock add --dataset acme/corpus "))
        print(huggingface_hub.dataset_info("acme/corpus").siblings)
    """
    assert box.job(code).out.splitlines() == [
        "['a 0 0', 'a 1 0']",
        "['b 0 0', 'b 1 0']",
        "['c train 0', 'c test 0']",
        "--config d`",
        "--config big`",
        "--data-files 'all/*1.jsonl'`",
        "--data-files 'all/**'`",
        "None",
    ]
    assert not [each.path for each in hub.requests if each.kind == "api"]


def test_data_that_cannot_be_listed_whole_is_not_locked(box, hub):
    files = {"odd/a\\b.jsonl": b"{}", **{f"all/{n}.jsonl": b"{}" for n in range(8)}}
    hub.publish("acme/corpus@main", files, "dataset")
    add = ("add", "--dataset", "acme/corpus", "--data-files")
    assert "which no cache can hold" in box.refused(*add, "odd/*")
    box.limits(FILES_PER_DATASET=8)
    box.cli(*add, "all/[0-5]*", "--data-files", "all/[2-7]*")
    (pin,) = read_lock(box.lock).datasets.values()
    assert len(pin.files) == 8
