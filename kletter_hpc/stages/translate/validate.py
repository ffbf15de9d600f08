"""Finding, before any work, the translate settings that cannot work together."""

import logging
import math

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config import Config
from kletter_hpc.config.presets import presets
from kletter_hpc.engines.base import RAW
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.stages.translate.prompt import Context, Prompt
from kletter_hpc.stages.translate.terms import MOST_TERMS, glossary_of
from kletter_hpc.text.tokens import load_counter

log = logging.getLogger(__name__)

_CHAT_FRAME_TOKENS = 64
_TERM_TOKENS = 10


def validate(settings: RunSettings) -> None:
    """Raise an error if the languages, the prompt, the token budgets and the model's length do not fit together."""
    config, translate = settings.config, settings.config.translate
    source, target = settings.languages
    if source.name == target.name:
        raise KletterError(f"translate.source and translate.target are both {source.name}")
    if not (translate.probes or source.probes):
        raise KletterError(
            f"translate.probes: give one or more easy sentences in {source.name}, "
            "which are used to tell a broken engine from a bad document"
        )
    _advise_on_preset(config)
    prompt, glossary = Prompt.of(settings), glossary_of(settings)
    for key, variable in (("glossary", "terms"), ("instruction", "instruction")):
        if getattr(translate, key) and not (config.engine.chats and variable in prompt.variables):
            raise KletterError(
                f"translate.{key} would have no effect, since it needs an engine that takes a prompt, and a prompt "
                f"that uses the variable {variable}, as the default one does"
            )
    if config.topics and any(each.role == RAW or each.fields is not None for each in prompt.render("a", Context())):
        raise KletterError("[topics] needs a chat model, but translate.prompt is for a model that only translates")
    budgets = dict(zip(translate.bucket_names, translate.budgets(), strict=True))
    # A chunk is no longer than its bucket's longest document.
    edges = [*translate.bucket_edges, math.inf]
    longest = {name: int(min(budgets[name].chunk_tokens, edge)) for name, edge in zip(budgets, edges, strict=True)}
    for name, budget in budgets.items():
        if budget.max_output_tokens < longest[name]:
            raise KletterError(
                f"bucket {name}: max_output_tokens ({budget.max_output_tokens}) would cut off the translation of "
                f"a chunk of {longest[name]} tokens; raise it, or lower chunk_tokens"
            )
    if (length := config.engine.context_length(settings.engine_setup)) is None:
        return
    counter = load_counter(settings.models["engine.tokenizer"].path)
    instruction = sum(counter.count(each.content) for each in prompt.render("a", Context("a"))) + _CHAT_FRAME_TOKENS
    instruction += MOST_TERMS * _TERM_TOKENS if glossary else 0
    for name, budget in budgets.items():
        chunk, context = longest[name], budget.context_tokens
        cap = min(budget.max_output_tokens, math.ceil(budget.alpha * chunk + budget.beta))
        if (needed := instruction + context + chunk + cap) > length:
            raise KletterError(
                f"bucket {name} needs {needed} tokens (prompt {instruction}, context {context}, chunk {chunk}, "
                f"output {cap}), but the model's length is {length}; lower translate.chunk_tokens, "
                "or raise engine.args.max_model_len"
            )


def _advise_on_preset(config: Config) -> None:
    """Log the licence of the preset's models, or a hint if the model has a preset and gets the default prompt."""
    if config.translate.preset:
        log.warning("licence: %s", presets()[config.translate.preset].licence)
    elif config.translate.prompt == "default":
        for name in (name for name, preset in presets().items() if preset.is_for(config.engine.model)):
            log.warning('%s was trained on its own prompt; set translate.preset = "%s"', config.engine.model, name)
