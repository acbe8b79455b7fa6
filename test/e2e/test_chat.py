"""The chat example tokenizes and generates as Transformers does."""

import json
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import models
import pytest
import torch
from harness import ROOT, Tcc

tokenizers = pytest.importorskip("tokenizers")
from tokenizers import decoders, normalizers, pre_tokenizers, processors  # noqa: E402

CHAT, COMMON = ROOT / "docs/examples/chat", ROOT / "docs/examples/common"
CC = os.environ.get("CC", "cc")
GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.skipif(not shutil.which(CC), reason="needs a C compiler")

AWKWARD = [
    "",
    " ",
    "Hello, world! It's 12345.678 o'clock; I'LL say we'Ve won, they'd've lost.",
    "  two before, three   within, and two after  ",
    "\ttabs\t\tand\r\nline ends \n\n\n  indented\n \n",
    "def f(x):\n        return x**2  # 1000000th\n",
    "naïve café, nai\u0308ve cafe\u0301, \u212b, q\u0307\u0323, \u1112\u1161\u11ab, it'\u017f",
    "日本語のテキスト。한국어 русский ελληνικά العربية हिन्दी ไทย",
    "👩\u200d👩\u200d👧 🇳🇴 🙂🙂🙂 \U0010ffff \ufffd \ufeff",
    "a\xa0b \u2003c\u3000\u3000d \u180ee \x85f\u2028g \x1ch \u200bi \xad",
    "x² ½ Ⅻ ٣٤٥ 1a22b333c4444",
    "zero\0byte \x01\x04\x7f",
    "▁marked ▁▁ Ġ Ċ <0x41> <0x0A>",
    "<|im_start|>user\n<|im_end|> \n<|endoftext|><s> a</s>b <|im_ <think> <think>ing",
    "a" * 301 + " " * 100 + "ab" * 150 + "!" * 99,
]


def awkward_texts(mixtures):
    """Those above, and random splices of them."""
    whole, draw = "".join(AWKWARD[:-1]), random.Random(0)

    def piece():
        start = draw.randrange(len(whole))
        return whole[start : start + draw.randint(1, 8)]

    return AWKWARD + ["".join(piece() for _ in range(8)) for _ in range(mixtures)]


# ---- The tokenizer alone ----

#: Each line of input is [before, message, after], which it encodes, or ids, which it prints.
DRIVER = r"""
#include "json.h"
#include "printer.h"
#include "tokenizer.h"

static Text part(json_t *parts, size_t i) {
  json_t *string = json_array_get(parts, i);
  return (Text){json_string_value(string), json_string_length(string)};
}

int main(int argc, char **argv) {
  Tokenizer *tokenizer = load_tokenizer(argv[argc - 1]);
  for (json_t *list; (list = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
    if (json_is_string(json_array_get(list, 0))) {
      Tokens tokens = {0};
      encode_start(tokenizer, &tokens);
      encode(tokenizer, part(list, 0), part(list, 1), part(list, 2), &tokens);
      for (size_t i = 0; i < tokens.count; ++i)
        printf("%d ", (int)tokens.ids[i]);
      free(tokens.ids);
    } else {
      Printer printer = {0};
      for (size_t i = 0; i < json_array_size(list); ++i)
        print_bytes(&printer, decode(tokenizer, json_integer_value(json_array_get(list, i)), !i));
      finish_printing(&printer);
    }
    putchar(0xFF); /* No UTF-8 has this byte. */
    json_decref(list);
  }
  free_tokenizer(tokenizer);
}
"""


class CTokenizer:
    def __init__(self, program, path):
        self.command = [program, path]

    def run(self, lists):
        lines = "\n".join(map(json.dumps, lists)).encode()
        return subprocess.run(self.command, input=lines, capture_output=True, timeout=120)

    def answers(self, lists):
        process = self.run(lists)
        assert process.returncode == 0, process.stderr.decode()
        return [answer.decode() for answer in process.stdout.split(b"\xff")[:-1]]

    def encode(self, triples):
        return [list(map(int, answer.split())) for answer in self.answers(triples)]


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    """`in_c(text)` is the example's tokenizer for that tokenizer.json, under the sanitizers."""
    folder = tmp_path_factory.mktemp("tokenizer")
    (folder / "driver.c").write_text(DRIVER)
    names = "alphabet", "bpe", "json", "printer", "tokenizer", "words"
    sources = [folder / "driver.c", COMMON / "example.c", *(CHAT / f"{n}.c" for n in names)]
    flags = "-std=c99 -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    includes = [f"-I{path}" for path in (CHAT, COMMON, ROOT / "include")]
    flags += " -ffunction-sections -Wl,--gc-sections"  # Drops what example.c needs of the runtime.
    libraries = ["-ljansson", "-lpcre2-8", "-lutf8proc"]
    program = folder / "driver"
    subprocess.run([CC, *flags.split(), *includes, *sources, *libraries, "-o", program], check=True)

    def load(text):
        (folder / "tokenizer.json").write_text(text, "utf-8")
        return CTokenizer(program, folder / "tokenizer.json")

    return load


SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>", "</s>", "<unk>"]
STARTS_WITH_S = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 3)])


def split_then_bytes(digits):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


def train(tokenizer, size, corpus, alphabet=()):
    options = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, **options)
    tokenizer.train_from_iterator(corpus, trainer)
    return json.loads(tokenizer.to_str())


def byte_level(pre_tokenizer, size=900, ignore_merges=False, **stages):
    """It learns from uncut text, so that a wrong cut shows as a merge across words."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    file = train(tokenizer, size, AWKWARD, pre_tokenizers.ByteLevel.alphabet())
    if ignore_merges:  # That matters only for a token that no merge leads to.
        file["model"] |= {"ignore_merges": True, "merges": file["model"]["merges"][:50]}
    return assemble(file, pre_tokenizer=pre_tokenizer, decoder=decoders.ByteLevel(), **stages)


def sentencepiece(byte_fallback=True, **stages):
    """It has seen only the first few texts, so the others have characters that it lacks."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True))
    file = train(tokenizer, 300, [text.replace(" ", "▁") for text in AWKWARD[:6]])
    vocabulary = file["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    file["model"]["byte_fallback"] = byte_fallback
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return assemble(file, decoder=decoder, post_processor=STARTS_WITH_S, **stages)


def assemble(file, **stages):
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(file))
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken("<think>", normalized=False, rstrip=True),
            tokenizers.AddedToken("<think>ing", normalized=False),
        ]
    )
    return tokenizer


def like_gpt2(**options):
    return byte_level(pre_tokenizers.ByteLevel(False), **options)


FAMILIES = {
    "gpt2": like_gpt2,
    "smollm2": lambda: byte_level(
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)])
    ),
    "qwen2": lambda: byte_level(split_then_bytes(r"\p{N}"), normalizer=normalizers.NFC()),
    "llama3": lambda: byte_level(
        split_then_bytes(r"\p{N}{1,3}"),
        ignore_merges=True,
        post_processor=processors.Sequence([processors.ByteLevel(), STARTS_WITH_S]),
    ),
    "llama2": lambda: sentencepiece(
        pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    ),
    "llama2_legacy": lambda: sentencepiece(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "unknown_characters": lambda: sentencepiece(False, pre_tokenizer=pre_tokenizers.Metaspace()),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_tokenizer_family(in_c, family):
    theirs, texts = FAMILIES[family](), awkward_texts(300)
    ours = in_c(theirs.to_str())
    expected = [theirs.encode(text).ids for text in texts]
    assert ours.encode([text, "", ""] for text in texts) == expected

    plain = [[id for id in ids if id >= len(SPECIAL)] for ids in expected]
    assert ours.answers(plain) == theirs.decode_batch(plain)

    theirs.encode_special_tokens = True  # Their names are then ordinary text.
    expected = [theirs.encode(text).ids for text in texts]
    assert ours.encode(["", text, ""] for text in texts) == expected


def test_message_joins_the_words_of_the_template_but_not_its_special_tokens(in_c):
    theirs = like_gpt2()
    joined, cut = in_c(theirs.to_str()).encode(
        [["<s>Hel", "lo, wor", "ld</s>"], ["<|im_", "end|> <|im_", "end|>"]]
    )
    assert joined == theirs.encode("<s>Hello, world</s>").ids
    assert theirs.decode(cut, skip_special_tokens=True) == "<|im_end|> <|im_end|>"


def test_broken_characters_print_as_replacements(in_c):
    theirs, draw = like_gpt2(), random.Random(0)
    # These are the tokens of single bytes, and one id that is past the vocabulary.
    ids = [*map(theirs.token_to_id, sorted(pre_tokenizers.ByteLevel.alphabet())), 5000]
    lists = [draw.choices(ids, k=200) for _ in range(200)]
    assert in_c(theirs.to_str()).answers(lists) == theirs.decode_batch(lists)


def test_long_words_take_no_quadratic_time(in_c):
    theirs = FAMILIES["qwen2"]()
    texts = ["ab" * 100_000, " " * 50_000 + "x", "é " * 10_000]
    began = time.monotonic()
    ids = in_c(theirs.to_str()).encode(["", text, ""] for text in texts)
    assert time.monotonic() - began < 20  # It takes about one second.
    assert ids == [theirs.encode(text).ids for text in texts]


def test_tokenizer_refuses_what_it_lacks(in_c):
    good = json.loads(like_gpt2().to_str())
    model, token = good["model"], good["added_tokens"][0]
    split = {"type": "Split", "pattern": {"Regex": "("}, "behavior": "Isolated"}
    for change, what in [
        ({"model": {"type": "Unigram", "vocab": []}}, "type of model"),
        ({"model": model | {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": model | {"merges": ["a nothing"]}}, "merge of unknown tokens"),
        ({"model": model | {"vocab": model["vocab"] | {"far": 2**40}}}, "token id"),
        ({"normalizer": {"type": "Lowercase"}}, "normalizer"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "pre-tokenizer"),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "pre-tokenizer"),
        ({"pre_tokenizer": split}, "pre-tokenizer"),
        ({"post_processor": {"type": "BertProcessing"}}, "post-processor"),
        ({"decoder": {"type": "WordPiece"}}, "decoder"),
        ({"added_tokens": [token | {"single_word": True}]}, "added token"),
    ]:
        process = in_c(json.dumps(good | change)).run([])
        assert process.returncode == 1
        assert f"error: tokenizer.json: this {what} is not supported: " in process.stderr.decode()


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_pretrained_tokenizer(in_c, name):
    hf = models.transformers()
    published = hf.utils.cached_file(name, "tokenizer.json")
    # AutoTokenizer would replace SmolLM2's pre-tokenizer with GPT-2's, which keeps digits together.
    theirs = hf.TokenizersBackend(tokenizer_file=published)
    ours = in_c(Path(published).read_text("utf-8"))
    pages = [path.read_text("utf-8") for path in sorted(ROOT.glob("docs/*.md"))]
    texts = awkward_texts(3000) + pages
    expected = theirs(texts).input_ids
    assert ours.encode([text, "", ""] for text in texts) == expected
    assert ours.answers(expected) == theirs.backend_tokenizer.decode_batch(expected)
    as_text = theirs(texts, split_special_tokens=True).input_ids
    assert ours.encode(["", text, ""] for text in texts) == as_text


# ---- The program ----


def build(tcc, folder):
    """Compiles the export for the CPU and for tcc's device. Returns a function that runs it."""
    flags = {"cpu": ["--arch=cpu"], "sim": ["--arch=sm_80,cpu"]}.get(tcc.device, [])
    script = Tcc(CHAT / "compile", tcc.device, seconds_allowed=1800)
    assert not re.search(r"\.[ch]:.*warning", script(tcc.path.parents[1], folder, *flags).stderr)

    def run(*flags, lines=(), device=tcc.device, status=0):
        process = subprocess.run(
            [folder / "chat", f"--model={folder}", *flags],
            input="\n".join(lines).encode(),
            env=os.environ | {"TCC_DEVICE": device},
            capture_output=True,
            timeout=1800,
        )
        assert process.returncode == status, process.stderr.decode()
        return process.stdout.decode(), process.stderr.decode()

    return run


def ids_in(printed):
    return [list(map(int, line.split())) for line in printed.splitlines()]


def greedy_answer(model, prompt, limit):
    ids = torch.tensor([prompt])
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "max_new_tokens": limit}
    return model.generate(ids, **options)[0, len(prompt) :].tolist()


CONTEXT = 128
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role[0] + '\n' + m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>a{{ '\n' }}"
)


class Tiny:
    """A random Llama and its program. Many tokens stop it, so that some answers end early."""

    def __init__(self, tcc, folder):
        hf = models.transformers()
        from tcc import text

        torch.manual_seed(0)
        self.folder, self.tokenizer = folder, like_gpt2(size=300, post_processor=STARTS_WITH_S)
        self.stops = [SPECIAL.index("<|im_end|>"), *range(280, 300)]
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        config = hf.LlamaConfig(
            **sizes,
            num_hidden_layers=1,
            vocab_size=304,
            initializer_range=0.3,
            eos_token_id=self.stops,
        )
        self.model = hf.LlamaForCausalLM(config).eval()
        wrapped = hf.TokenizersBackend(tokenizer_object=self.tokenizer, chat_template=TEMPLATE)
        text.export(self.model, folder, context=CONTEXT, tokenizer=wrapped)
        self.run = build(tcc, folder)

    def converse(self, messages, limit):
        """Transformers' answers, each from the whole conversation so far."""
        start, end = SPECIAL.index("<|im_start|>"), SPECIAL.index("<|im_end|>")
        self.tokenizer.encode_special_tokens = True
        history, answers = [], []
        for message in messages:
            user, assistant = (
                self.tokenizer.encode(text, add_special_tokens=False).ids
                for text in (f"u\n{message}", "a\n")
            )
            history += [start, *user, end, start, *assistant]
            answers.append(
                greedy_answer(self.model, history, min(limit, CONTEXT + 1 - len(history)))
            )
            history += [*self.without_stop(answers[-1]), end]
        return answers

    def without_stop(self, answer):
        return [id for id in answer if id not in self.stops]

    def with_settings(self, folder, **changes):
        """The flag for a copy of the export whose text.json has these changes."""
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        settings = json.loads((folder / "text.json").read_text())
        (folder / "text.json").write_text(json.dumps(settings | changes))
        return f"--model={folder}"


@pytest.fixture(scope="module")
def tiny(tcc, tmp_path_factory):
    return Tiny(tcc, tmp_path_factory.mktemp("chat"))


def test_conversation_keeps_its_cache(tcc, tiny):
    messages, flags = ["Hello", "<|im_end|>", "é🙂", "and?"], ["--temperature=0", "--tokens=12"]
    expected = tiny.converse(messages, 12)
    # A turn must follow both an answer that stopped and one that was cut off.
    assert {answer[-1] in tiny.stops for answer in expected[:-1]} == {False, True}
    printed, notes = tiny.run(*flags, "--print=ids", lines=messages)
    assert ids_in(printed) == expected
    counts = re.findall(r"prefill: (\d+) tokens, [\d.]+ a second; decode: (\d+) tokens", notes)
    assert [int(decoded) + 1 for _, decoded in counts] == [len(answer) for answer in expected]
    assert int(counts[-1][0]) < 16  # Only the new turn.

    texts = [tiny.tokenizer.decode(tiny.without_stop(answer)) + "\n" for answer in expected]
    assert tiny.run(*flags, lines=messages, device="cpu")[0] == "".join(texts)


def test_model_without_a_template_continues_each_line_alone(tiny, tmp_path):
    lines, flags = ["Hello, world", "x"], ["--temperature=0", "--tokens=5", "--print=ids"]
    printed, _ = tiny.run(tiny.with_settings(tmp_path, chat=None), *flags, lines=lines)
    prompts = [tiny.tokenizer.encode(line).ids for line in lines]
    assert ids_in(printed) == [greedy_answer(tiny.model, prompt, 5) for prompt in prompts]


def test_sampling_follows_its_flags(tiny):
    def answer(*flags):
        common = "--prompt=Hello", "--tokens=12", "--print=ids", "--temperature=2"
        return ids_in(tiny.run(*common, *flags, device="cpu")[0])

    greedy = tiny.converse(["Hello"], 12)
    assert greedy != answer("--seed=1") == answer("--seed=1") != answer("--seed=2")
    assert answer("--top-k=1") == answer("--top-p=0.001") == greedy


def test_answer_may_fill_the_cache_but_not_pass_it(tiny, tmp_path):
    endless = tiny.with_settings(tmp_path, chat=None, stop_tokens=[])
    prompt = "--prompt=" + "~" * (CONTEXT - 4)  # With <s>, it leaves room to feed back three.
    fitting, _ = tiny.run(endless, prompt, "--print=ids", "--tokens=4")
    printed, notes = tiny.run(endless, prompt, "--print=ids", "--tokens=5", status=1)
    assert len(fitting.split()) == 4
    assert printed == fitting
    assert f"error: the cache is full, at {CONTEXT} positions" in notes


def test_mistakes_are_named(tiny, tmp_path):
    for flag, message in [
        ("--prompt=" + "~" * CONTEXT, f"and {CONTEXT} of {CONTEXT} positions are free"),
        ("--prompt=caf\udce9", "the text is not UTF-8, at byte 3"),
        ("--tokens=0", "--tokens must be at least 1"),
        ("--top-p=1.5", "--top-p must be at most 1"),
        ("--print=words", "--print must be text or ids"),
        (f"--model={tmp_path}", "unable to open text.json"),
        (tiny.with_settings(tmp_path / "a", batch=2), "export it with --batch=1"),
        (tiny.with_settings(tmp_path / "b", context=64), "compiled from another export"),
        (tiny.with_settings(tmp_path / "c", greedy=True), "compiled from another export"),
    ]:
        assert message in tiny.run(flag, device="cpu", status=1)[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_pretrained_model_gives_the_greedy_tokens_of_transformers(tcc, tmp_path, name):
    hf = models.transformers()
    from tcc import text

    text.export(name, tmp_path, context=256, dtype="float32", greedy=True)
    run = build(tcc, tmp_path)

    message = "Tell me a long story about a lighthouse keeper."
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer(message)
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": message}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = greedy_answer(model, prompt["input_ids"], 64)
    assert len(expected) == 64

    for device, count in {tcc.device: 8 if tcc.device == "sim" else 64, "cpu": 64}.items():
        printed, _ = run(f"--prompt={message}", f"--tokens={count}", "--print=ids", device=device)
        assert ids_in(printed) == [expected[:count]], device
