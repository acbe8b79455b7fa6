"""Times llama.cpp with its own benchmark, llama-bench."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from text_turns import Clock, Contender, Task

#: llama.cpp's types for each number of bits.
FORMATS = {16: ("BF16", "F16"), 8: ("Q8_0",), 4: ("Q4_0",)}


def find_llama_cpp(folder: Path | None) -> Path | None:
    """The folder of llama-bench and llama-quantize: on PATH, or in or below `folder`."""
    path = folder and f"{folder}:{folder}/bin:{folder}/build/bin"
    bench = shutil.which("llama-bench", path=path)
    has_both = bench and Path(bench).with_name("llama-quantize").exists()
    return Path(bench).parent if bench and has_both else None


def run_program(program: Path, *arguments: object) -> str:
    process = subprocess.run([program, *map(str, arguments)], capture_output=True, errors="replace")
    if process.returncode:
        last_lines = " ".join(process.stderr.splitlines()[-3:])
        raise RuntimeError(f"{program.name} ended with status {process.returncode}: {last_lines}")
    return process.stdout


def convert(model: Any, file: Path) -> None:
    """Good only for timing: it has no tokenizer, and keeps Transformers' rotary pairs."""
    import gguf  # type: ignore[import-not-found, unused-ignore]

    config = model.config
    if config.model_type != "llama":
        raise RuntimeError(f"only Llamas are converted for llama.cpp, not {config.model_type}")
    facts = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "vocab_size": config.vocab_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
    }
    out = gguf.GGUFWriter(file, arch="llama")
    for key, number in facts.items():
        out.add_uint32(f"llama.{key}", number)
    out.add_float32("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps)
    out.add_string("tokenizer.ggml.model", "none")
    renaming = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        layer, _, part = name.rpartition(".")
        out.add_tensor(f"{renaming[layer]}.{part}", parameter.detach().float().cpu().numpy())
    for write in (out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file):
        write()
    out.close()


class LlamaCpp(Contender):
    def __init__(self, programs: Path, model: Any, kind: str, folder: Path, threads: int) -> None:
        self.programs, self.threads, self.weight_bytes = programs, threads, 0
        self.file, plain, unfinished = (folder / f"{x}.gguf" for x in (kind, "F32", "unfinished"))
        if self.file.exists():
            return
        if not plain.exists():
            convert(model, unfinished)
            unfinished.rename(plain)
        run_program(programs / "llama-quantize", plain, unfinished, kind, threads)
        unfinished.rename(self.file)

    def seconds(self, task: Task, clock: Clock) -> float:
        """The better of two runs, since each turn is a new process."""
        depth, prompt = (task.prompt, 0) if task.generated else (0, task.prompt)
        settings = {"model": self.file, "threads": self.threads, "repetitions": 2, "output": "json"}
        settings |= {"n-depth": depth, "n-prompt": prompt, "n-gen": task.generated}
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        [result] = json.loads(run_program(self.programs / "llama-bench", *words))
        self.weight_bytes = result["model_size"]
        return float(min(result["samples_ns"]) / 1e9)
