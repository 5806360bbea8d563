"""An export's tokenizer. Stock transformers must give the ids of the source's tokenizer.json."""

from pathlib import Path
from typing import Any

import tokenizers
import transformers

from tokenmill.convert import stock
from tokenmill.errors import UserError, first_line
from tokenmill.progress import log
from tokenmill.stored import read_json, write_json

# Where a rebuilt tokenizer tends to differ: digits, runs of white space, accents in both forms, other scripts.
_PROBES = (
    "a  42 apples cost 1234567.89 in 2024",
    " leading, trailing \n\n\tand\r\nodd   spaces ",
    "It's what they've said . Isn't it ?",
    "caf\u00e9 cafe\u0301 \u6f22\u5b57 \U0001f642 \u00df\u0130",
)
_SETTINGS = "tokenizer_config.json"
# transformers leaves the paths that it loaded from in the settings that it saves.
_PATHS = ("name_or_path", "is_local", "tokenizer_file", "vocab_file", "merges_file", "special_tokens_map_file")


def load_tokenizer(folder: Path, trust: bool) -> Any:
    with stock.loading("its tokenizer"):
        loaded = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=trust)
    # Without its files, transformers builds a tokenizer of special tokens alone.
    if len(loaded) <= len(loaded.all_special_ids) + 1:
        raise UserError("it has no tokenizer. Put that model's tokenizer.json and tokenizer_config.json beside it")
    return loaded


class SourceTokenizer:
    def __init__(self, folder: Path, trust: bool) -> None:
        self._folder, self._trust, self._plain = folder, trust, None
        self._settings = read_json(folder / _SETTINGS) if (folder / _SETTINGS).exists() else {}
        if (folder / "tokenizer.json").exists():
            try:
                self._plain = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            except Exception as error:  # The library raises nothing more specific.
                raise UserError(f"cannot read its tokenizer.json: {first_line(error)}") from None
            # transformers, too, does either only when it is asked to.
            self._plain.no_truncation()
            self._plain.no_padding()
        elif not any(any(folder.glob(each)) for each in (_SETTINGS, "vocab.*", "*.model")):
            raise UserError("it has no tokenizer. Put that model's tokenizer.json and tokenizer_config.json beside it")
        self.loaded = load_tokenizer(folder, trust)
        self.size = max((self._plain or self.loaded).get_vocab().values()) + 1
        added = (self._plain.get_added_tokens_decoder() if self._plain else self.loaded.added_tokens_decoder).values()
        self._added = {token.content for token in added}
        self.reference = "tokenizer.json" if self._plain else "the source's own tokenizer"

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text).ids if self._plain else self.loaded(text)["input_ids"]

    def write_settings(self, folder: Path) -> None:
        """The tokenizer's other files are copied as they are."""
        settings = {key: value for key, value in self._settings.items() if key not in _PATHS}
        if self._plain and not (self._trust and "auto_map" in settings):
            # Other classes rebuild the tokenizer, and some drop part of it. What the class implied is spelled out.
            implied = {**self.loaded.special_tokens_map, "padding_side": self.loaded.padding_side}
            implied["model_input_names"] = ["input_ids", "attention_mask"]
            settings = implied | {key: value for key, value in settings.items() if key != "auto_map"}
            settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        if settings:
            write_json(folder / _SETTINGS, settings)

    def check(self, folder: Path, sample: list[int]) -> None:
        exported = load_tokenizer(folder, self._trust)
        # transformers makes up an id for a special token that only the settings name.
        specials = " ".join(each for each in self.loaded.all_special_tokens[:20] if each in self._added)
        texts = [*_PROBES, (self._plain or self.loaded).decode(sample)]
        for text in [*texts, specials] if not self._settings.get("split_special_tokens") else texts:
            if exported(text)["input_ids"] != self.encode(text):
                raise UserError(f"AutoTokenizer gives other ids than {self.reference} for {text[:60]!r}")
        for name in ("bos_token_id", "eos_token_id", "pad_token_id", "chat_template"):
            if getattr(exported, name) != getattr(self.loaded, name):
                raise UserError(f"AutoTokenizer gives it another {name} than its source")
        if odd := next((text for text in texts if self.loaded(text)["input_ids"] != self.encode(text)), None):
            log.info(f"in the source, AutoTokenizer departs from tokenizer.json for {odd[:40]!r}; here it does not")
