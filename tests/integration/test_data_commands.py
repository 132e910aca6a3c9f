"""The commands that show or move the pins of data sets and metrics. None imports `datasets`."""

import re
import shlex
import shutil
from datetime import datetime, timezone

import pytest

from dev.localhub import data
from kernel_lock.lock.reader import read_lock
from kernel_lock.lock.spec import Kind

NAME, METRIC = "acme/notes", "evaluate-metric/exact"
SPEC = f"{NAME}@main"
OFFLINE = {"HF_HUB_OFFLINE": 1}


def publish(hub, mark="first", configs="en fr", default="en", license="mit", **options):
    declared = [
        {"config_name": name, "data_dir": name, "default": name == default}
        for name in configs.split()
    ]
    files = {
        f"{name}/{split}.jsonl": data.json_lines(data.rows(mark if split == "train" else name))
        for name in configs.split()
        for split in ("train", "test")
    }
    card = data.card(*declared, license=license)
    return hub.publish(SPEC, {"README.md": card, **files}, "dataset", **options)


def publish_metric(hub, bonus=0):
    return hub.publish(f"{METRIC}@main", data.metric("exact", bonus), "space")


def commit(box, kind=Kind.DATASET):
    return read_lock(box.lock).pins_named(METRIC if kind is Kind.METRIC else NAME, kind)[0].commit


def words(text):
    return [" ".join(line.split()) for line in text.splitlines() if line]


@pytest.fixture
def project(box, hub, python_without_torch):
    """Return a project with a data set and a metric, whose lock is also in `old.lock`."""
    box.python = python_without_torch
    box.first = publish(hub)
    publish_metric(hub)
    box.added = box.cli("add", "--dataset", NAME, "--metric", "exact").err
    shutil.copy(box.lock, box.project / "old.lock")
    return box


def test_add_list_and_remove(project, hub):
    box, at = project, project.first[:7]
    assert f"Added data set {SPEC} {at} (carries config en: 2 files, 111 B)" in box.added
    assert f"Added metric {METRIC}@main" in box.added
    said = box.cli("add", "--dataset", NAME, "--config", "fr", "--streaming", **OFFLINE).err
    assert f"Updated data set {SPEC} {at} (now streams config fr: 2 files, 111 B)" in said
    titles, cells = words(box.cli("list").out)[:2]
    assert titles == "Data set Commit Files Size Cached Licence Configs Streamed"
    assert re.fullmatch(rf"{SPEC} {at} 3 \d+ B no mit en fr \(111 B\)", cells)

    said = box.cli("add", "--dataset", NAME, "--config", "fr", **OFFLINE).err
    assert "(now carries configs en, fr: 4 files, 222 B" in said
    box.cli("sync")
    found = box.json("list")
    (row,), (metric,) = found["datasets"], found["metrics"]
    assert (row["configs"], row["default_config"], row["cached"]) == (["en", "fr"], "en", "yes")
    assert row["folder"] and metric["folder"] and metric["external_imports"] == []

    assert "`kernel-lock remove --metric exact`" in box.refused("remove", "exact")
    assert f"did you mean `{NAME}`?" in box.refused("remove", "--dataset", "acme/nots")
    said = box.cli("remove", "--dataset", f"hf://datasets/{NAME}", "--metric", "exact", **OFFLINE)
    assert f"Removed data set {SPEC} {at}" in said.err
    assert not read_lock(box.lock).pins and "acme" not in box.pyproject.read_text()


@pytest.mark.full
def test_update_and_diff_download_no_data(project, hub):
    box, moved = project, publish(hub, "moved on", default="fr", license="other")
    box.cli("add", "--dataset", NAME, "--config", "en", "--config", "fr")
    publish_metric(hub, bonus=1)
    outdated = box.json("list", "--outdated")
    assert outdated["datasets"] == [{"spec": SPEC, "commit": box.first, "head": moved}]
    assert "Metric Locked Now" in words(box.cli("list", "--outdated").out)

    hub.take_counts()
    update = box.cli("update", "--json")
    assert {"! licence mit -> other", "! default config en -> fr"} < {*words(update.err)}
    assert "split en/train (changed, 1 file, 60 B -> 1 file, 69 B)" in " ".join(words(update.err))
    lines = words(box.cli("diff", "old.lock").out)
    assert {"-license: mit", "+license: other", "! changed code scoring.py"} < {*lines}
    assert any(line.startswith("+ return 1 +") for line in lines)
    markdown = box.cli("diff", "old.lock", "--dataset", "notes", "--markdown").out
    assert "- Split: `en/train (changed" in markdown and "scoring.py" not in markdown
    found = box.json("diff", "old.lock", "--dataset", NAME)
    omitted = {each["path"]: each["omitted"] for each in found["datasets"][0]["files"]}
    assert omitted == {"README.md": None, "en/train.jsonl": "data", "fr/train.jsonl": "data"}
    assert not [each for each in hub.requests if ".jsonl" in each.path]
    (metric,) = box.json("diff", "old.lock", "--metric", "exact")["metrics"]
    assert (metric["new"]["repo_type"], metric["remote_code"]) == ("space", ["scoring.py"])
    assert "a data set `a/exact`" in box.refused("diff", "old.lock", "--dataset", "a/exact")


def test_a_model_of_the_same_name_stays_while_the_data_goes_back_and_is_denied(project, hub):
    box = project
    hub.publish(SPEC, {"config.json": b"{}"}, "model")
    box.cli("add", "--model", NAME, "--only", "config.json")
    model = commit(box, Kind.MODEL)
    hub.publish(SPEC, {"config.json": b"{ }"}, "model")
    second, third = publish(hub, "second"), publish(hub, "third")
    assert f"update --dataset {SPEC} --precise" in box.refused("update", NAME, "--precise", second)
    box.cli("update", "--dataset", NAME, "--precise", third[:7])
    assert commit(box) == third
    box.cli("update", "--dataset", "notes", "--to", "old.lock", "--deny", **OFFLINE)
    kept = box.json("update", "--dataset", NAME)["kept_datasets"]
    assert kept == {SPEC: f"{SPEC} at {third[:7]} is in `deny`"}
    assert (commit(box), commit(box, Kind.MODEL)) == (box.first, model)
    new_card = publish(hub, "third", license="other")  # A card can mend the rows.
    box.cli("update", "--dataset", NAME)
    assert commit(box) == new_card


def test_an_update_keeps_a_pin_that_would_lose_its_config_or_break_the_policy(project, hub):
    box = project
    box.cli("add", "--dataset", NAME, "--config", "fr")
    box.pyproject.write_text(f'{box.pyproject.read_text()}allow-licenses = ["MIT"]\n')

    def why_kept():
        reason = box.json("update", "notes")["kept_datasets"][SPEC]
        assert commit(box) == box.first
        return reason

    publish(hub, configs="en de")
    assert why_kept().endswith("has no config `fr`")
    hub.publish(SPEC, {"README.md": b"---\nlicense: mit\nconfigs: 1\n---\n"}, "dataset")
    assert why_kept().endswith("`configs` is not a list of mappings")
    publish(hub, license="other")
    assert why_kept().endswith("is under other, which is not in `allow-licenses`")


def test_exclude_newer_takes_the_newest_commit_that_has_the_data(project, hub):
    whole = publish(hub, "whole")
    publish(hub, configs="de it", default=None)
    publish(hub, "too new", date=datetime.now(timezone.utc))
    project.cli("update", "--exclude-newer", "1 day")
    assert commit(project) == whole


@pytest.mark.parametrize(
    ("files", "options", "said"),
    [
        (None, "--config end", "has no config `end`\nhint: did you mean `en`?"),
        (None, "--data-files '*.jsonl'", "`*.jsonl` matches no file of"),
        (None, "", "has no default config\nhint: choose among en, fr with `--config`"),
        ({"notes.py": b"", "a.csv": b"a"}, "", "has a loading script, notes.py"),
        ({"train.lance/data/0.lance": b""}, "", "is in the Lance format"),
        ({".huggingface.yaml": b"a: [", "a.csv": b"a"}, "", "it is not valid YAML at line 1"),
        ({"README.md": b"# Soon"}, "", "has no data files in its config default"),
        (None, "--dataset hf://buckets/acme/box", "is a bucket"),
        (None, "--config en --dataset acme/gone", "acme/gone"),
        (None, "--config en --metric gone", "evaluate-metric/gone"),
        (None, "--config en --metric acme/app", "has no app.py, so it is no metric"),
    ],
)
def test_what_add_refuses_leaves_nothing(box, hub, files, options, said):
    hub.publish(SPEC, files, "dataset") if files else publish(hub, default=None)
    hub.publish("acme/app@main", {"main.py": b""}, "space")
    assert said in box.refused("add", "--dataset", NAME, *shlex.split(options))
    assert not box.files()


def conflict(ours, theirs):
    return f"<<<<<<< ours\n{ours}=======\n{theirs}>>>>>>> theirs\n"


def test_a_merge_takes_the_later_commits(project, hub):
    box, ours = project, project.lock.read_text()
    later = publish(hub, "later"), publish_metric(hub, 1)
    box.cli("update")
    box.lock.write_text(conflict(ours, theirs := box.lock.read_text()))
    box.cli("lock", "--ours", **OFFLINE)
    assert box.lock.read_text() == ours
    box.lock.write_text(conflict(ours, theirs))
    publish(hub, "latest")
    box.cli("lock")
    assert (commit(box), commit(box, Kind.METRIC)) == later and box.lock.read_text() == theirs


@pytest.mark.full
def test_what_two_locks_list_of_a_huge_repository_needs_no_hub(box, hub):
    box.limits(WHOLE_DATASET_FILES=2)
    configs = ({"config_name": name, "data_files": f"{name}/*"} for name in "abc")
    files = {f"{name}/{number}.csv": b"x" for name in "abc" for number in range(2)}
    hub.publish(SPEC, {"README.md": data.card(*configs), **files}, "dataset")
    texts = []
    for names in (["b"], ["c"], ["b", "c"]):
        box.declare(extra=f'datasets = [{{ name = "{NAME}", configs = {names} }}]')
        box.cli("lock")
        texts.append(box.lock.read_text())
    box.lock.write_text(conflict(*texts[:2]))
    box.cli("lock", **OFFLINE)
    assert box.lock.read_text() == texts[2]
    (box.project / "old.lock").write_text(texts[0])
    box.cli("update", "--to", "old.lock", **OFFLINE)
    assert box.lock.read_text() == texts[2]

    hub.publish(SPEC, {"README.md": data.card(), **files}, "dataset")
    box.declare(extra=f'datasets = [{{ name = "{NAME}", data-files = ["b/*"] }}]')
    box.cli("update")
    (found,) = box.json("diff", "old.lock")["datasets"]
    assert [each["path"] for each in found["files"]] == ["README.md"]
    assert found["not_shown"] == ["files outside the declared data: the lock doesn't list them"]


@pytest.mark.full
def test_bisect_finds_the_commit_that_changed_the_rows(project, hub):
    box = project
    hub.publish(SPEC, {"config.json": b"{}"}, "model")
    box.cli("add", "--model", NAME, "--only", "config.json")
    box.cli("add", "--dataset", NAME, "--config", "fr")
    last_good, first_bad, _ = (publish(hub, mark) for mark in ("fine", "bad", "bad too"))
    hub.publish(SPEC, {"config.json": b"{ }"}, "model")
    publish_metric(hub, 1)
    box.cli("update")
    model = commit(box, Kind.MODEL)
    job = (
        "from huggingface_hub import hf_hub_download as get\n"
        f"exit('bad' in open(get({NAME!r}, 'fr/train.jsonl', repo_type='dataset')).read())"
    )
    found = box.cli("bisect", "old.lock", "--", box.python, "-c", job)
    assert f"first bad commit of {SPEC}: {first_bad}" in found.out
    see, take = re.findall(
        "(?m)^(?:See the change|Take the last good commit): \\S+ (.*)", found.err
    )
    assert "fr/train" in box.cli(*shlex.split(see)).out
    box.cli(*shlex.split(take))
    assert (commit(box), commit(box, Kind.MODEL)) == (last_good, model)


def test_an_import_keeps_them(project):
    (project.project / "theirs.json").write_text("[]")
    project.cli("import", "theirs.json", **OFFLINE)
    assert project.lock.read_text() == (project.project / "old.lock").read_text()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("update ", [SPEC, f"{METRIC}@main"]),
        ("diff --metric ex", ["exact@main"]),
        ("remove --dataset ", [SPEC]),
        ("remove ", []),
    ],
)
def test_a_shell_completes_names_of_the_right_kind(project, typed, offered):
    line = {"COMP_WORDS": f"kernel-lock {typed}", "COMP_CWORD": typed.count(" ") + 1}
    replies = project.cli(_KERNEL_LOCK_COMPLETE="bash_complete", **line).out.split()
    assert replies == [f"plain,{name}" for name in offered]
