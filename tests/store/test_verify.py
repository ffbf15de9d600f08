import json
import shutil
from compression import zstd

import pytest

import kletter_hpc
from kletter_hpc.common.hashing import sha256
from tests.doubles.text import documents
from tests.support import jsonl, read_zst


@pytest.fixture
def finished(project):
    project.set(translate={"shard_tokens": 1000}).write([*documents(40), b"bad"])
    project.run()
    return project


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip, lambda path: path.write_bytes(path.read_bytes()[:-9]), lambda path: path.unlink()]
)
def test_damage_is_found_and_a_rerun_replaces_it(finished, damage):
    before = finished.translated()
    damage(finished.out / "translated" / "000001.jsonl.zst")
    done = finished.cli("verify")
    assert done.returncode == 1 and "000001.jsonl.zst" in done.stderr
    kletter_hpc.verify(finished.config, repair=True)
    finished.run()
    assert finished.translated() == before
    assert finished.cli("verify").returncode == 0


@pytest.mark.parametrize("edit", [lambda r: r[1:], lambda r: r[:-1], lambda r: r + r[-1:], lambda r: r[::-1]])
def test_rows_are_counted_and_not_only_checksummed(finished, edit):
    path, manifest_path = finished.out / "translated/000001.jsonl.zst", finished.out / "work/translate/000001.json"
    path.write_bytes(zstd.compress(jsonl(edit(read_zst(path)))))
    manifest = json.loads(manifest_path.read_bytes())
    manifest["files"][0] |= {"sha256": sha256(path), "size": path.stat().st_size}
    manifest_path.write_text(json.dumps(manifest))
    [problem] = kletter_hpc.verify(finished.config).problems
    assert "translate 000001: row" in problem
    assert kletter_hpc.verify(finished.config, repair=True).problems == [problem] and path.exists()


def test_a_stray_file_is_found(finished):
    shutil.copy(finished.out / "translated/000001.jsonl.zst", finished.out / "translated/copy.jsonl.zst")
    assert "copy.jsonl.zst belongs to no committed shard" in kletter_hpc.verify(finished.config).problems[0]


def test_damaged_prepared_rows_stop_the_task_and_can_be_repaired(project):
    project.write(documents(40))
    project.run(until="index")
    flip(next(project.out.glob("work/prepare/*/*/parts.zst")))
    with pytest.raises(kletter_hpc.KletterError, match="is damaged"):
        project.run()
    kletter_hpc.verify(project.config, repair=True)
    assert project.run().documents.translated == 40
