import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from pairsift.batch.writers.out_dir import OutDir, Owner
from pairsift.batch.writers.publishing import list_files, list_version_1_files, publishing
from pairsift.schemas.errors import PairsiftError

OWNER = Owner("export", "cluster", "prefix.")
SHARED_RUN, OWN_RUN = Owner("run", "cluster", None), Owner("run", "embedded", None)


def publish(path, text, shards):
    out = OutDir(path)
    with out.claim(OWNER):
        out.bind(OWNER)
        with publishing(out) as draft:
            for file in [draft.top / "summary.json", draft.top / "verdicts.parquet", draft.work / "policy.toml"]:
                file.write_text(text)
            for number in range(shards):
                (draft.shards / f"{number:05d}.tar").write_text(text)


def contents(path):
    """Every file, also behind links, but for the work folder's notes."""
    files = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    kept = (file for file in files if file.parent.name != ".pairsift" or file.name == "policy.toml")
    return {file.relative_to(path).as_posix(): file.read_bytes().decode(errors="replace") for file in kept}


def export_of(text, shards):
    names = ["summary.json", "verdicts.parquet", ".pairsift/policy.toml"]
    return dict.fromkeys([*names, *(f"accepted/{number:05d}.tar" for number in range(shards))], text)


def test_files_that_it_did_not_write_stay(tmp_path, caplog):
    publish(tmp_path, "old", 3)
    mine = dict.fromkeys(["accepted/notes.json", "accepted/00007.tar", "accepted/a/00000.tar", "withdrawn.txt"], "mine")
    (tmp_path / "accepted/a").mkdir()
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    publish(tmp_path, "new", 1)
    assert contents(tmp_path) == export_of("new", 1) | mine and "such as 00007.tar" in caplog.text
    with pytest.raises(PairsiftError, match=r"00007\.tar was not written by this export"):
        publish(tmp_path, "newer", 8)
    assert contents(tmp_path) == export_of("new", 1) | mine


def test_a_list_of_files_cannot_reach_outside_the_folder(tmp_path):
    publish(out := tmp_path / "out", "old", 1)
    (mine := tmp_path / "mine.txt").write_text("mine")
    for name in ("../mine.txt", mine, "accepted/../../mine.txt", ".."):
        list_files(OutDir(out), [name])
        with pytest.raises(PairsiftError, match="which no export writes"):
            publish(out, "new", 1)
    assert mine.exists() and contents(out) == export_of("old", 1)


def test_an_export_of_format_version_1_loses_only_its_own_shards(tmp_path):
    out = Path(shutil.copytree(Path(__file__).parents[2] / "stored/1/export", tmp_path / "out"))
    (out / "accepted/00001.tar").write_text("mine")
    (out / "verdicts.parquet").unlink()
    list_version_1_files(OutDir(out))
    with publishing(OutDir(out)) as draft:
        (draft.top / "summary.json").write_text("new")
    assert [path.name for path in (out / "accepted").iterdir()] == ["00001.tar"]


def test_the_shards_may_be_linked_to_another_file_system(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as storage:
        (tmp_path / "accepted").symlink_to(storage)
        publish(tmp_path, "old", 2)
        publish(tmp_path, "new", 1)
        assert (tmp_path / "accepted").is_symlink() and contents(Path(storage)) == {"00000.tar": "new"}
    with pytest.raises(PairsiftError, match="Is it mounted"):
        publish(tmp_path, "newer", 1)
    assert (tmp_path / "summary.json").read_text() == "new"


def test_a_shard_that_has_become_a_link_is_refused(tmp_path):
    publish(out := tmp_path / "out", "old", 1)
    (out / "accepted/00000.tar").symlink_to((out / "accepted/00000.tar").rename(tmp_path / "cached"))
    with pytest.raises(PairsiftError, match="replaced by a link"):
        publish(out, "new", 1)
    assert contents(out) == export_of("old", 1)


@pytest.mark.parametrize("for_good", [False, True], ids=["fails", "is killed"])
def test_the_last_export_is_whole_at_whichever_rename_the_next_one_ends(tmp_path, monkeypatch, for_good):
    publish(tmp_path, "old", 3)
    rename = Path.replace
    for step in itertools.count():
        calls = itertools.count()

        def failing(source, target, step=step, calls=calls):
            if (call := next(calls)) == step or (for_good and call > step):  # Then it cannot even undo.
                raise OSError("the disk has gone")
            return rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                publish(tmp_path, "new", 2)
                break
            except OSError:
                pass
        if for_good:
            assert not (tmp_path / "summary.json").exists() or contents(tmp_path).items() >= export_of("old", 3).items()
            with pytest.raises(ZeroDivisionError), publishing(OutDir(tmp_path)):
                _ = 1 / 0
        assert contents(tmp_path) == export_of("old", 3)
    assert step > 12 and contents(tmp_path) == export_of("new", 2)


def use(path, owner):
    with (out := OutDir(path)).claim(owner):
        out.bind(owner)


def test_a_copy_that_shares_topics_is_refused_and_a_moved_folder_is_not(tmp_path):
    original, copy, moved = (tmp_path / name for name in ("original", "copy", "moved"))
    use(original, SHARED_RUN)
    shutil.copytree(original, copy)
    with pytest.raises(PairsiftError, match=r"is a copy of .*original .* its topics on the cluster"):
        use(copy, SHARED_RUN)
    use(original.rename(moved), SHARED_RUN)
    with pytest.raises(PairsiftError, match="If the original is gone, delete"):
        use(copy, SHARED_RUN)
    (copy / ".pairsift/home.json").unlink()
    use(copy, SHARED_RUN)


def test_a_copy_with_its_own_topics_is_welcome_unless_it_shares_the_shards(tmp_path):
    use(original := tmp_path / "original", OWN_RUN)
    use(shutil.copytree(original, tmp_path / "copy"), OWN_RUN)
    (tmp_path / "storage").mkdir()
    (original / "accepted").symlink_to(tmp_path / "storage")
    with pytest.raises(PairsiftError, match=r"shares with it the link .*accepted"):
        use(shutil.copytree(original, tmp_path / "linked", symlinks=True), OWN_RUN)
