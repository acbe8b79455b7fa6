"""docs/examples/lora reads conversations, trains an adapter and chats with it."""

import io
import json
import re

import models
import pytest
import torch
from conversations import IGNORED, Document, pack, read_documents
from harness import ROOT

DATA = ROOT / "docs/examples/lora/captain.jsonl"
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)
WORDS = ["?", "<user>", "<assistant>", "<end>", "one", "two", "three"]


@pytest.fixture
def tokenizer():
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "?")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    fast = models.transformers().PreTrainedTokenizerFast
    return fast(tokenizer_object=words, chat_template=TEMPLATE)


def conversation(*texts):
    roles = ["user", "assistant"] * len(texts)
    return json.dumps(
        {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}
    )


def test_only_the_answers_are_learned(tokenizer, tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text(f"\n{conversation('one', 'two three', 'three', 'one')}\n\n")
    [document] = read_documents(path, tokenizer, 13)
    learned = [WORDS[label] for label in document.labels if label != IGNORED]
    assert learned == ["two", "three", "<end>", "one", "<end>"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"{", "Expecting"),
        (b"\xff", "can't decode"),
        (b"[]", 'a list of "messages"'),
        (b'{"messages": [{"role": "user"}]}', 'a "content"'),
        (conversation("one").encode(), "no answer"),
        (conversation("one " * 9, "two").encode(), "it has 14 tokens, and --length is 13"),
    ],
)
def test_a_bad_line_is_named(tokenizer, tmp_path, line, expected):
    path = tmp_path / "data.jsonl"
    path.write_bytes(conversation("one", "two").encode() + b"\n" + line)
    with pytest.raises(ValueError, match=f"data.jsonl:2: .*{expected}"):
        read_documents(path, tokenizer, 13)


def test_packed_documents_give_the_loss_of_separate_ones():
    model = models.causal_model(models.llama_config())
    rows = [torch.randint(models.VOCABULARY, (length,)).tolist() for length in (5, 7, 9, 3, 6)]
    first, second = pack([Document(row, [IGNORED, *row[1:]]) for row in rows], batch=2, length=12)
    assert (second["labels"] != IGNORED).sum(1).tolist() == [5, 0]
    ids = [torch.tensor([row]) for row in rows[:4]]
    total = sum(model(row, labels=row).loss * (row.numel() - 1) for row in ids)
    torch.testing.assert_close(model(**first, use_cache=False).loss, total / 20)


@pytest.mark.slow
def test_smollm_learns_to_talk_like_a_captain(package, tmp_path, capsys, monkeypatch):
    import chat
    import finetune

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tools/python"))
    finetune.main([str(DATA), str(tmp_path)])
    printed = capsys.readouterr()
    losses = [float(loss) for loss in re.findall(r"held-out loss .*: (.+)", printed.out)]
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 4
    assert "100%" in printed.err
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="adapter exists"):
        finetune.main([str(DATA), str(tmp_path)])

    monkeypatch.setattr(
        "sys.stdin", io.StringIO("What is the capital of Italy?\nWhat do cats eat?\n")
    )
    chat.main([str(tmp_path)])
    answers = capsys.readouterr().out
    print(printed.out, answers, sep="")
    assert re.fullmatch(r"Ahoy! .*Rome. Fair winds!\nAhoy! .*cats.*\. Fair winds!\n", answers)
