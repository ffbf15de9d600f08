import bz2
import datetime
import gzip
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kletter_hpc
from kletter_hpc import KletterError, load_config
from kletter_hpc.inputs.readers import FileReader
from tests.doubles.text import documents
from tests.support import jsonl, shared

DOCS = documents(12, words=20)
PLAIN = jsonl(DOCS)


@pytest.mark.parametrize(("suffix", "compress"), [("xz", lzma.compress), ("bz2", bz2.compress)])
def test_later_streams_are_read_and_their_damage_is_never_taken_for_the_end(tmp_path, suffix, compress):
    path, stream, rng = tmp_path / f"a.jsonl.{suffix}", compress(PLAIN), random.Random(0)
    path.write_bytes(stream + b"\0" * 4 + stream + stream + b"\0" * 8)
    assert list(FileReader(path, 1 << 20)) == DOCS * 3
    for _ in range(40):
        damaged = bytearray(stream)
        damaged[rng.randrange(len(stream) - 1)] ^= 0x10
        path.write_bytes(stream + damaged + stream)
        with pytest.raises(KletterError, match="truncated or damaged"):
            list(FileReader(path, 1 << 20))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(DOCS).encode(), "one JSON array"),
        (b"[\n" + b",\n".join(PLAIN.splitlines()) + b"\n]", "one JSON array"),
        (json.dumps({"name": "corpus", "rows": 5}, indent=1).encode(), "JSON over several lines"),
        (PLAIN.replace(b"\n", b"\r"), "CR alone"),
        (jsonl(DOCS[:2]).decode().encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS"),
        (gzip.compress(PLAIN, mtime=0), "suffix"),
        (bytes(5000), "zero bytes"),
        (jsonl({"body": doc["text"]} for doc in DOCS), "the fields are body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_beside_good_ones_stops_prepare_and_can_be_mended(project, content, cause):
    project.write(DOCS)
    project.write(content, "b.json")
    with pytest.raises(KletterError, match=f"b.json .*{cause}"):
        project.run()
    project.write(DOCS, "b.json")
    assert project.run(until="index").documents.total == 24


def test_a_first_row_that_is_a_list_costs_that_row(project):
    project.write([b'[{"text": "a"}]', *DOCS])
    assert project.run().rejects == {"not_an_object": 1}


def test_files_with_different_text_fields_make_one_corpus(project):
    project.set(input={"paths": [str(shared("native"))], "text_field": ["text", "contents"]})
    assert project.run(until="index").documents.total == 1215
    assert "missing_text" not in next(project.out.glob("work/index/*.json")).read_text()


def test_brackets_loops_and_leftovers_in_paths(project):
    for name in ("set[1]/x/a.jsonl", "set1/x/b.jsonl", "set[1]/x/_temporary/a.jsonl", "set[1]/README.md.gz"):
        project.write(DOCS[:1], name)
    for link in ("current", "latest"):
        (project.folder / "data/set[1]" / link).symlink_to(".")
    for number, pattern in enumerate(("data/set[1]/**/*.jsonl", "data/set[1]/x/*.jsonl", "data/set[1]")):
        project.set(run={"dir": f"out{number}"}, input={"paths": [pattern]}).run()
        assert [each.record["origin"]["file"] for each in kletter_hpc.documents(project.config)] == ["a.jsonl"]


def test_what_a_folder_leaves_out_is_read_when_it_is_named(project):
    project.write(DOCS[:1]), project.write(DOCS[:1], "_temporary/b.jsonl")
    project.write(gzip.compress(jsonl(DOCS[:1])), "c.log.gz")
    project.set(input={"paths": ["data", "data/_temporary/b.jsonl", "data/c.log.gz"]})
    assert project.run(until="index").documents.total == 3


@pytest.mark.parametrize("pattern", ["data", "data/*/*.jsonl"])
@pytest.mark.parametrize("target", ["/unmounted", "en2"])
def test_a_link_that_leads_nowhere_is_named(project, pattern, target):
    project.write(DOCS, "en1/a.jsonl")
    (project.folder / "data" / "en2").symlink_to(target)
    with pytest.raises(KletterError, match="en2 leads nowhere"):
        project.set(input={"paths": [pattern]}).run()


def test_nesting_that_a_record_could_not_hold_costs_that_row(project):
    def nested(depth, title=b"a"):
        return b'{"text": "The house is open.", "title": "%b", "x": %b%b}' % (title, b"[" * depth, b"]" * depth)

    project.set(select={}).write([*DOCS, nested(189), nested(199), nested(400, rb"\ud83d")])
    assert project.run(until="select").rejects == {"malformed_json": 2}
    assert project.verifies()


def test_tables_as_spark_and_pandas_write_them(project):
    columns = {
        "text": [doc["text"] for doc in DOCS[:3]],
        "id": [b"one", None, b"three"],
        "cluster_id": [1.0, float("nan"), 2.0],
        "until": [datetime.datetime(9999, 12, 31)] * 3,
        "html": ["", "", "x" * (2 << 20)],
    }
    pq.write_table(pa.table(columns), project.folder / "data" / "a.parquet", use_deprecated_int96_timestamps=True)
    assert project.set(input={"max_row_mb": 1}).run().rejects == {"too_large": 1}
    assert [(r["id"], repr(r["cluster_id"]), r["metadata"]["until"][:4]) for r in project.translated()] == [
        ("one", "1", "9999"),
        ("a.parquet/1", "None", "9999"),
    ]


def test_pairs_with_odd_values_are_checked(tmp_path):
    pair = b'"src": "The house is small.", "mt": "Das Haus ist klein."'
    (path := tmp_path / "pairs.jsonl").write_bytes(
        b'{"id": {"a": "\\ud83d"}, "t\\ud83d": NaN, %b}\n{"id": 2, "src": 1}' % pair
    )
    first, second = kletter_hpc.check(path)
    assert (first["id"], first["faults"], second["id"]) == ({"a": "\ufffd"}, [], 2) and "src (int)" in second["detail"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('dir = "out"', 'dir = "$SCRATCH/out"', "run.dir: variables are not expanded"),
        ('dir = "out"', 'dir = "runs\\test"', "run.dir: write a path with /"),
        ('dir = "out"', "dir = “out”", "straight quotes"),
        ('"data"', '"s3://bucket/data"', "input.paths: only the file system"),
        ('target = "de"', 'target = "de"\nshard_tokens = 100.000', "shard_tokens: give a whole number"),
        ('target = "de"', 'target = "de"\ntext_field = "a"', r"belongs in \[input\]"),
        ("concurrency = 8", "concurrency = true", "concurrency: give a whole number"),
        ("concurrency = 8", 'args.max_num_seqs = "8"', "max_num_seqs: give a whole number without quotes"),
        ("[run]", 'slurm.sbatch.clusters = "b"\n[run]', "SLURM_CLUSTERS"),
    ],
)
def test_habits_in_a_config_are_named(project, old, new, message):
    project.config.write_text(project.config.read_text().replace(old, new))
    with pytest.raises(KletterError, match=message):
        load_config(project.config)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[messages]]\nrole = "user"\ncontent = "Into {target_language}: {{ text }}"', "write {{ target_language }}"),
        ('system = "Be formal."\n[[messages]]\nrole = "user"\ncontent = "{{ text }}"', "unknown key 'system'"),
        ('[[messages]]\nrole = "user"\ncontent = "Keep \\frac. {{ text }}"', "backslash"),
        ('[[messages]]\nrole = "user"\ncontent = "{{ language }} {{ text }}"', "the variables here are"),
    ],
)
def test_mistakes_in_a_prompt_are_named(project, content, message):
    (project.folder / "own.toml").write_text(content)
    project.set(translate={"prompt": "own.toml"}).write(DOCS)
    with pytest.raises(KletterError, match=message):
        project.run()
