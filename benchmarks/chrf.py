"""Measured: t5-small through the whole pipeline, on the NTREX news documents."""

import sacrebleu

from benchmarks.common import report, scratch_project
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import read_heartbeats
from tests.support import SHARED, read_zst


def main():
    docs = [doc for doc in read_zst(SHARED / "parallel_docs.jsonl.zst") if doc["source"] == "ntrex"]
    with scratch_project() as project:
        engine = {"kind": "ctranslate2", "model": "google-t5/t5-small", "url": None, "tokenizer": None}
        project.set(engine=engine | {"concurrency": None}).write([{"text": doc["en"]} for doc in docs])
        status = project.run()
        [beat] = read_heartbeats(RunFolder(project.out), "translate")
        texts = {record["origin"]["row"]: record["text"] for record in project.translated()}
    outputs, references = [texts.get(row, "") for row in range(len(docs))], [doc["de"] for doc in docs]
    score = sacrebleu.corpus_chrf(outputs, [references]).score
    pairs = [(out.split("\n"), ref.split("\n")) for out, ref in zip(outputs, references, strict=True)]
    kept = [(out, ref) for out, ref in pairs if len(out) == len(ref)]
    by_line = sacrebleu.corpus_chrf([x for out, _ in kept for x in out], [[x for _, ref in kept for x in ref]]).score
    report(f"chrF over {len(docs)} documents", f"{score:.1f}", "58", score >= 58)
    report("chrF line by line", f"{by_line:.1f}")
    report("documents with their lines kept", len(kept), "all", len(kept) == len(docs))
    report("output tokens/s", f"{beat.useful_tokens / (beat.updated - beat.ready):.0f}")
    report("retries", str(status.retries))


if __name__ == "__main__":
    main()
