import pytest

from kletter_hpc import KletterError, load_config
from kletter_hpc.config.presets import presets
from kletter_hpc.config.variants import Variant
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.stages.translate.prompt import Context, Prompt
from kletter_hpc.text.glossary import Term

MODELS = {
    "eurollm": "utter-project/EuroLLM-9B-Instruct",
    "gemmax": "xiaomi-research/MiLMMT-46-12B-v1.0",
    "hy-mt2": "tencent/Hy-MT2-1.8B-FP8",
    "hy-mt2-moe": "tencent/Hy-MT2-30B-A3B",
    "index-translate": "/models/Index-Translate-9B",
    "seed-x": "ByteDance-Seed/Seed-X-PPO-7B",
    "tower-plus": "Unbabel/Tower-Plus-9B",
    "translategemma": "google/translategemma-12b-it",
}


def rendered(project, preset, **values):
    project.set(translate={"preset": preset}).write([{"text": "Hello."}])
    settings = resolve(load_config(project.config))
    return settings.config, Prompt.of(settings).render("Hello.", Context("Vorher."), **values)


@pytest.mark.parametrize("name", presets())
def test_a_preset_is_for_its_own_models_and_sends_the_text_without_context(project, name):
    assert [each for each, preset in presets().items() if preset.is_for(MODELS[name])] == [name]
    config, messages = rendered(project, name)
    assert "Hello." in messages[-1].content and "Vorher" not in str(messages) and not config.translate.context_tokens


def test_the_prompts_are_exact(project):
    [raw] = rendered(project, "gemmax")[1]
    assert (raw.content, raw.start_token) == ("Translate this from English to German:\nEnglish: Hello.\nGerman:", False)
    [message] = rendered(project, "hy-mt2", terms=[Term("a", "b")])[1]
    assert message.content.startswith("Reference the following translations:\na translates to b\n\nTranslate the")
    assert message.content.endswith("additional explanation:\n\nHello.")


def test_own_keys_win_and_another_family_inherits_nothing_of_the_preset(project):
    project.set(translate={"preset": "hy-mt2", "shard_tokens": 5000}, sampling={"temperature": 0.0})
    config = load_config(project.config)
    for kept in (config, config.varied(Variant()), config.varied(Variant(engine={"model": "tencent/Hy-MT2-7B"}))):
        assert (kept.sampling.temperature, kept.sampling.top_k, kept.translate.prompt) == (0, 20, "hy-mt2")
    large = config.varied(Variant(engine={"model": "Qwen/Qwen3.5-397B"}))
    assert large.tables()["translate"] == {"target": "de", "shard_tokens": 5000} and large.sampling.top_k == 0
    other = config.varied(Variant(translate={"preset": "seed-x"}))
    assert (other.translate.prompt, other.translate.chunk_tokens, other.sampling.top_p) == ("seed-x", 200, 1)


def test_the_user_is_told_of_a_preset_and_of_its_licence(project):
    project.set(engine={"model": MODELS["tower-plus"]}).write([{"text": "Hello."}])
    assert 'set translate.preset = "tower-plus"' in project.cli("run", "--dry-run").stderr
    assert "non-commercial" in project.set(translate={"preset": "tower-plus"}).cli("run", "--dry-run").stderr
    with pytest.raises(KletterError, match="the presets are eurollm"):
        load_config(project.set(translate={"preset": "tower"}).config)
