"""Chats with a model that finetune.py has trained. Each line of the input is a message."""

import argparse
import sys
from pathlib import Path
from typing import Any

import peft
import tcc.text
from compiling import DEVICE, compile_library
from transformers import AutoTokenizer


def build(folder: Path, tokenizer: Any) -> tcc.text.Generator:
    """With the adapter merged into the base, a token costs what it did before."""
    adapter, export = folder / "adapter", folder / "chat"
    library = export / "chat.so"
    trained_at = (adapter / "adapter_model.safetensors").stat().st_mtime
    if not library.exists() or library.stat().st_mtime < trained_at:
        dtype = "bfloat16" if DEVICE == "cuda" else "float32"
        merged = peft.AutoPeftModelForCausalLM.from_pretrained(
            adapter, dtype=dtype
        ).merge_and_unload()
        compile_library(library, *tcc.text.export(merged, export, greedy=True, tokenizer=tokenizer))
    return tcc.text.Generator(library, export, device=DEVICE)


def chat(folder: Path, most_tokens: int) -> None:
    if not (folder / "adapter/adapter_config.json").exists():
        raise ValueError(f"{folder} has no adapter; run finetune.py first")
    base = peft.PeftConfig.from_pretrained(folder / "adapter").base_model_name_or_path
    tokenizer = AutoTokenizer.from_pretrained(base)
    generator = build(folder, tokenizer)
    messages: list[dict[str, str]] = []
    while True:
        try:
            question = {"role": "user", "content": input("> " if sys.stdin.isatty() else "")}
        except EOFError:
            return
        prompt = tokenizer.apply_chat_template([*messages, question], add_generation_prompt=True)
        room = generator.context - len(prompt.input_ids)
        if room < 1:
            raise ValueError(f"the conversation has outgrown {generator.context} tokens")
        answer = tokenizer.decode(generator.generate([prompt.input_ids], min(room, most_tokens))[0])
        print(answer, flush=True)
        messages += [question, {"role": "assistant", "content": answer}]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that finetune.py wrote")
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    args = parser.parse_args(arguments)
    try:
        chat(args.folder, args.tokens)
    except (OSError, ValueError, tcc.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
