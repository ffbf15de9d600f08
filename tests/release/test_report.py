import html
import json
import os
import re
import shutil
import subprocess

import kletter_hpc
from tests.doubles.text import documents, english
from tests.support import require

HOSTILE = "</div><script>document.title='broken'</script><img src=x onerror=\"document.title='broken'\">$\\x$"
INSPECT = """<iframe src="index.html" width="1200" onload="
  const page = this.contentDocument, images = [...page.images];
  document.body.textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: page.scripts.length, images: images.length,
    drawn: images.filter(image => image.naturalWidth > 0 && image.src.startsWith('data:')).length,
    overflows: page.documentElement.scrollWidth > 1200})"></iframe>"""


def in_browser(project):
    require(shutil.which("chromium"), "needs Chromium")
    (wrapper := project.out / "report" / "inspect.html").write_text(INSPECT)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    options = ["--headless", "--disable-gpu", "--disable-quic", "--allow-file-access-from-files", *quiet]
    options += [f"--user-data-dir={project.folder / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(["chromium", *options, "--dump-dom", wrapper.as_uri()], capture_output=True, text=True).stdout
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert page["drawn"] == page["images"] and not page["scripts"] and not page["overflows"]
    assert page["title"] == "out" and not re.search(r"\b(nan|None)\b", page["text"])
    return page


def figures(project):
    return json.loads((project.out / "report" / "figures.json").read_bytes())


def test_a_whole_run_with_topics(scored, endpoint):
    translate = endpoint.behaviour
    endpoint.behaviour = lambda call: translate(call) if call.text else '"Rivers and <b>gardens</b>".\nBecause.'
    scored.write([*scored.docs, HOSTILE.encode()])
    scored.set(select={}, topics={"prompt_tokens": 1500}, report={"cluster_names": {"2": HOSTILE}}).run(until=None)
    prompts = [call.body["messages"][0]["content"] for call in endpoint.calls if not call.text]
    assert sorted(prompt.count("\n- ") for prompt in prompts) == [30, 100, 100] and max(map(len, prompts)) < 7000
    page = in_browser(scored)
    assert page["images"] == 10
    assert page["text"].count("Rivers and <b>gardens</b> (model-labelled)") == 2 and page["text"].count(HOSTILE) == 2
    assert all(heading in page["text"] for heading in ("Best of the pilot", "Worst of the pilot", "malformed_json"))
    assert "<script>" not in (scored.out / "splits" / "README.md").read_text()
    numbers = figures(scored)
    assert numbers["tokens"] == sum(record["token_count"] for record in scored.translated())
    assert numbers["scores"]["tokens_kept"][-1][1] == numbers["tokens"]
    assert numbers["documents"] == {"total": 601, "skipped": 0, "translated": 600, "rejected": 1}


def test_an_unfinished_run_of_200_clusters(project):
    project.set(translate={"shard_tokens": 9000}).write(
        [d | {"cluster_id": i % 200} for i, d in enumerate(documents(600, 30))]
    )
    project.run(until="prepare")
    kletter_hpc.report(project.config)
    assert in_browser(project)["images"] == 0
    project.run(until=None, shards=2)
    page = in_browser(project)
    assert "Only 2 of 3 shards" in page["text"] and "the 20 largest" in page["text"] and page["images"] == 5
    project.run(until=None)
    assert figures(project)["shards"] == {"total": 3, "finished": 3} and len(figures(project)["clusters"]) == 200


def test_one_document_is_enough_and_a_rerun_leaves_the_report(project):
    project.write([{"text": english(30)}])
    project.run(until=None)
    assert "Nothing stands out" in in_browser(project)["text"]
    made = (project.out / "report" / "index.html").stat().st_mtime_ns
    project.run(until=None)
    assert (project.out / "report" / "index.html").stat().st_mtime_ns == made


def test_a_run_of_nothing_but_rejects_has_a_report_too(project, endpoint):
    endpoint.behaviour = lambda call: None if call.is_probe else ""
    project.set(select={}).write(documents(3))
    done = project.cli("run")
    assert "unfiltered: no document passes" in done.stderr and "Traceback" not in done.stderr
    assert figures(project)["documents"] == {"total": 3, "skipped": 0, "translated": 0, "rejected": 3}
    assert project.verifies()
