"""A fetch record that has gained lines opens whole."""

from kernel_lock.store.cache.records import FetchRecord

LINE = '{"placed": "%s", "metadata": null, "folder": "", "paths": {"%s": "%s"}}'
BLOB = "git-sha1:9e26dfeeb6e641a33dae4961196235bdb965b21b 2"


def test_each_line_adds_files_and_the_last_says_how_far_the_fetch_got(tmp_path):
    lines = [LINE % ("all", "a.json", BLOB), LINE % ("nothing", "b/c.json", BLOB)]
    (tmp_path / "files").write_text("\n".join(lines))
    record = FetchRecord.read(tmp_path / "files")
    assert ([*record.files.files], record.placed) == (["a.json", "b/c.json"], "nothing")
