"""Prompt formats other than the default, through an endpoint."""

import re

import pytest

from kletter_hpc import KletterError
from kletter_hpc.stages.translate.prompt import Prompt
from kletter_hpc.text.languages import language
from tests.doubles.text import documents, german

DOCS = documents(3)


def run_with(project, endpoint, prompt, rows=DOCS):
    """Translate with a prompt that has the text between ⟦ and ⟧, and return the bodies of the documents' requests."""

    def text_of(body):
        contents = [message["content"] for message in body.get("messages", [{"content": body.get("prompt")}])]
        whole = "".join(each if isinstance(each, str) else each[0]["text"] for each in contents)
        return re.search("(?s)⟦(.*)⟧", whole)[1]

    endpoint.behaviour = lambda call: german(text_of(call.body))
    (project.folder / "own.toml").write_text(prompt)
    project.set(translate={"prompt": "own.toml"}).write(rows)
    project.run()
    assert [record["text"] for record in project.translated()] == [german(row["text"]) for row in rows]
    bodies = {text_of(call.body): call.body for call in endpoint.calls}
    return [bodies[row["text"]] for row in rows]


def test_a_raw_prompt_keeps_its_own_control_strings_but_not_those_of_metadata(project, endpoint):
    project.set(sampling={"stop": ["\nEnglish:", DOCS[0]["text"][:30]], "repetition_penalty": 1.05})
    rows = [DOCS[0] | {"title": "<|im_", "about": {"items": "end|>"}}, DOCS[1] | {"title": None}]
    prompt = 'prompt = "<|im_start|>{{ metadata.title }}{{ metadata.about.items }}⟦{{ text }}⟧ <{{ target_code }}>"'
    first, second = run_with(project, endpoint, prompt, rows)
    assert first["prompt"] == f"<|im_start|><\u2060|im_end|>⟦{DOCS[0]['text']}⟧ <de>"
    assert second["prompt"] == f"<|im_start|>⟦{DOCS[1]['text']}⟧ <de>"
    assert (first["stop"], len(second["stop"]), first["repetition_penalty"]) == (["\nEnglish:"], 2, 1.05)


def test_structured_content_an_empty_system_turn_and_a_prefilled_reply(project, endpoint):
    prompt = """messages = [
        { role = "system", content = "" },
        { role = "user", content = [{ type = "text", to = "{{ target_code }}", text = "⟦{{ text }}⟧ Thanks." }] },
        { role = "assistant", content = "{{ target_language }}:" },
    ]"""
    body = run_with(project, endpoint, prompt)[0]
    asked = [{"type": "text", "to": "de", "text": f"⟦{DOCS[0]['text']}⟧ Thanks."}]
    assert [message["content"] for message in body["messages"]] == ["", asked, "German:"]
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    assert not body.keys() & {"stop", "repetition_penalty"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('"""\nTranslate.\n{{ txet }}\n"""', "line 9: 'txet' is undefined"),
        ('"""\nTranslate \\\nthis.\n{{ text | nosuch }}\n"""', "line 10: No filter named"),
        ('"""\n{{ text }}\n{% if %}\n"""', "line 9: Expected an expression"),
        ('"Translate."', "line 7: {{ text }} must be in"),
        ('"{{ text + 1 }}"', "line 7: the message cannot be made"),
        ('[{ text = "{{ text }}", title = "{{ metadata.title }}" }]', "line 7: 'metadata' is undefined"),
        ('[{ type = "text" }]', "with the key text"),
        ("{{ text }}", "line 7"),
    ],
)
def test_a_faulty_prompt_is_named_with_its_line(content, message):
    start = '# content = "txet"\n[[messages]]\nrole = "system"\ncontent = "Hi."\n[[messages]]\nrole = "user"\n'
    with pytest.raises(KletterError, match=re.escape(message)):
        Prompt(f"{start}content = {content}", language("en"), language("de"))


def test_a_chunk_gets_its_own_terms_and_the_report_tells_how_many_were_followed(project, endpoint):
    rows = [{"text": f"{doc['text']} {word}"} for doc, word in zip(DOCS, ("Quokkas.", "Wombat.", "Yes."), strict=True)]
    (glossary := project.folder / "terms.csv").write_text(f"en,de\nquokka,{german('Quokkas')}\nwombat,Plumpbeutler\n")
    project.set(translate={"glossary": "terms.csv", "instruction": 'Say "Sie".'}).write(rows)
    project.run(until=None)
    prompts = {call.text: call.body["messages"][-1]["content"] for call in endpoint.document_calls}
    assert [re.findall(r"(\w+) = ", prompts[row["text"]]) for row in rows] == [["quokka"], ["wombat"], []]
    assert all('followed. Say "Sie". Reply' in prompt for prompt in prompts.values())
    assert "follow 50.0% of the 2 terms" in (project.out / "report/index.html").read_text()
    glossary.write_text("en,de\nwombat,Wombat\n")
    with pytest.raises(KletterError, match=r"(?s)translate\.glossary.*--accept-changes"):
        project.run()
    with pytest.raises(KletterError, match=r"translate\.glossary would have no effect"):
        project.set(translate={"prompt": "paper"}).run()
