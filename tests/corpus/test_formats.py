import datetime
import decimal
import gzip
import json
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kletter_hpc import KletterError
from kletter_hpc.inputs.readers import FileReader
from tests.doubles.text import documents, english, german
from tests.support import jsonl, shared

DOCS = documents(12)
PLAIN = jsonl(DOCS)


def long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x04\0\0\0skip"
FILES = {
    "a.json.gz": gzip.compress(PLAIN[:700]) + gzip.compress(PLAIN[700:]),
    "frames.jsonl.zst": SKIPPABLE_FRAME + zstd.compress(PLAIN[:700]) + zstd.compress(PLAIN[700:]),
    "long.jsonl.zstd": long_window(PLAIN),
    "UPPER [1].JSONL.GZ": gzip.compress(PLAIN),
    "windows.jsonl": b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n\r\n  \r\n"),
    "no final newline.ndjson": PLAIN.rstrip(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_file_gives_the_same_rows(project, name):
    project.set(input={"paths": [f"data/{name}"]}).write(FILES[name], name)
    project.run()
    assert [(r["id"], r["text"], r["origin"]) for r in project.translated()] == [
        (doc["id"], german(doc["text"]), {"file": name, "row": row}) for row, doc in enumerate(DOCS)
    ]


def test_the_record_is_the_contracts(project, tokenizer):
    text = f"  {english(40)}\n"
    metadata = {"cluster_id": 6, "big": 2**70, "nested": {"a": [1.5, None, "ü"]}, "token_count": 3}
    project.write([{"id": 17, "text": text, **metadata}, {"text": text, "score": float("nan"), "title": "a\ud83d"}])
    project.run()
    first, second = project.translated()
    assert {key: first[key] for key in list(first)[:8]} == {
        "id": 17,
        "text": german(text),
        "metadata": metadata,
        "cluster_id": 6,
        "bucket": "4k",
        "token_count": tokenizer.count(german(text)),
        "source_token_count": tokenizer.count(text),
        "origin": {"file": "a.jsonl", "row": 0},
    }
    assert (second["id"], second["cluster_id"], second["metadata"]) == (
        "a.jsonl/1",
        None,
        {"score": None, "title": "a\ufffd"},
    )


def test_files_are_in_bytewise_order_and_read_once(project):
    names = ["B.jsonl", "a-b.jsonl", "a.jsonl", "a/b.jsonl", "part_10.jsonl", "part_2.jsonl", "é.jsonl"]
    for name in [*names, ".cache/x.jsonl", "README.md", "dataset_info.json"]:
        project.write(DOCS[:1], name)
    project.write(b"", "empty.jsonl")
    project.set(input={"paths": ["data/**/*.jsonl", "data", "data/a.jsonl"]}).run()
    assert [record["origin"]["file"] for record in project.translated()] == names
    assert project.verifies()


def test_a_run_folder_inside_the_input_is_not_input(project):
    project.set(run={"dir": "data/out"}).write(DOCS)
    project.run()
    assert project.run().documents.total == len(DOCS)


@pytest.mark.parametrize("fields", [{}, {"text_field": "tokens"}])
def test_climbmix_token_ids_are_decoded(project, fields):
    gpt2 = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    gpt2 = gpt2.compile() if hasattr(gpt2, "compile") else gpt2
    ids = [[*gpt2.encode(doc["text"]).ids, 50256] for doc in DOCS] + [[1, 99_999]]
    project.set(input=fields).write([{"tokens": each, "token_count": len(each), "cluster_id": 3} for each in ids])
    project.run()
    assert project.texts() == [german(doc["text"]) for doc in DOCS]
    assert project.translated()[0]["metadata"] == {"token_count": len(ids[0]), "cluster_id": 3}
    assert [record["reason"] for record in project.rejected()] == ["bad_token_ids"]


def test_a_nested_id_and_a_cluster_folder(project):
    row = {"text": english(20), "metadata": {"WARC-Record-ID": "<urn:1>"}}
    project.set(input={"id_field": "metadata.WARC-Record-ID"}).write([row], "cluster_id=7/a.jsonl")
    project.run()
    [record] = project.translated()
    assert (record["id"], record["cluster_id"], record["metadata"]) == ("<urn:1>", 7, {"metadata": row["metadata"]})


def test_parquet_values_that_json_lacks(project):
    when = datetime.datetime(2024, 1, 2, 3, 4, 5)
    columns = {
        "text": pa.array([english(20).encode(), b"bad \xff", None]).view(pa.string()),
        "meta": pa.array([{"seen": [when]}] * 3, pa.struct([("seen", pa.list_(pa.timestamp("ns")))])),
        "exact": pa.array([1_700_000_000_123_456_789] * 3, pa.timestamp("ns")),
        "blob": [b"\x00\x01"] * 3,
        "price": [decimal.Decimal("1.10")] * 3,
    }
    pq.write_table(pa.table(columns), project.folder / "data" / "a.parquet")
    project.run()
    assert project.translated()[0]["metadata"] == {
        "meta": {"seen": ["2024-01-02T03:04:05"]},
        "exact": "2023-11-14 22:13:20.123456789",
        "blob": "AAE=",
        "price": "1.10",
    }
    assert [record["reason"] for record in project.rejected()] == ["invalid_value", "missing_text"]


@pytest.mark.parametrize(
    ("name", "text_field"),
    [
        ("dolma_000.json.gz", "text"),
        ("dolma_cc_en_head-0091.jsonl.gz", "text"),
        ("c4-sample.01.json.gz", "text"),
        ("dclm_majority.jsonl.zst", "text"),
        ("fineweb_10.parquet", "text"),
        ("commoncrawl_contents_100.parquet", "contents"),
    ],
)
def test_published_corpora_keep_their_ids_and_metadata(project, name, text_field):
    path = shared(f"native/{name}")
    project.set(input={"paths": [str(path)], "text_field": text_field}, run={"max_reject_share": 1}).run()
    records = sorted(project.translated() + project.rejected(), key=lambda record: record["origin"]["row"])
    for number, (record, row) in enumerate(zip(records, FileReader(path, 1 << 30), strict=True)):
        del row[text_field]
        assert record["id"] == row.pop("id", f"{name}/{number}")
        assert record["metadata"] == json.loads(json.dumps(row, default=lambda time: time.isoformat()))
    assert len(project.translated()) > 0.9 * len(records)


@pytest.mark.parametrize("key", ["text_field", "id_field", "cluster_field"])
def test_a_wrong_field_fails_at_once_and_lists_the_fields(project, key):
    project.set(input={key: "body"}).write([doc | {"meta": {"url": "u"}} for doc in DOCS])
    with pytest.raises(KletterError, match=f"input.{key}: .*'body'; the fields are id, text, meta.url"):
        project.run()
    assert not project.out.exists()


@pytest.mark.parametrize("content", [PLAIN.decode().encode("utf-16"), json.dumps(DOCS, indent=1).encode()])
def test_a_file_that_is_not_json_lines_is_named(project, content):
    project.write(content)
    with pytest.raises(
        KletterError, match=r"one JSON object per line in UTF-8 \(a.jsonl: it is (in UTF-16|one JSON array)"
    ):
        project.run()
