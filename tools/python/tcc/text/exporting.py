"""Writes the folder of an export."""

import contextlib
import json
import os
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from .. import exporting
from ..errors import Error
from . import checkpoints, models
from .chat import conventions
from .entries import Decode, Encode, Options, Prefill

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
#: tcc chooses its kernels for the sizes of the example.
TYPICAL_PROMPT = 128


def export_prefill(model: nn.Module, options: Options, path: Path) -> Path:
    # A write that covers half of a cache at these sizes would be compiled to replace all of it.
    width = max(2, min(TYPICAL_PROMPT, options.context // 4))
    whole, real = torch.zeros(options.batch, dtype=torch.int64), torch.zeros(options.batch)
    example = [torch.zeros(options.batch, width, dtype=torch.int64), whole, whole]
    example += [] if options.greedy else [real, whole, real]
    length = torch.export.Dim("length", min=1, max=options.context)
    sizes = [{1: length}, *[None] * (len(example) - 1)]
    module = Prefill(model, options)
    return exporting.export(module, tuple(example), path, dynamic_shapes=tuple(sizes), check=False)


def export_entries(model: nn.Module, options: Options, folder: Path) -> list[Path]:
    files = [
        export_prefill(model, options, folder / "prefill.pt2"),
        exporting.export(Decode(model, options), (), folder / "decode.pt2", check=False),
    ]
    encode = folder / "encode.pt2"
    if not models.is_whisper(config := model.config):
        encode.unlink(missing_ok=True)
        return files
    features = torch.zeros(options.batch, config.num_mel_bins, 2 * config.max_source_positions)
    return [*files, exporting.export(Encode(model, options), features, encode, check=False)]


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # Saving remarks on each cache, which is a repeated zero.
            warnings.filterwarnings("ignore", "No complete tensor found")
            yield
    except (Error, OSError):
        raise
    except Exception as error:  # A model can fail in any way on a cache that it does not know.
        place = traceback.extract_tb(error.__traceback__)
        line = ([frame for frame in place if "modeling_" in frame.filename] or place)[-1]
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        raise Error(f"tracing it fails at {line.filename}:{line.lineno}, with {summary}") from error


def write_tokenizer(source: str, tokenizer: Any, path: Path) -> Any:
    """Returns the tokenizer, which is that of `source` unless one is given."""
    published = None
    if tokenizer is None and source:
        published = checkpoints.find_file(source, "tokenizer.json")
        if published or checkpoints.find_file(source, "tokenizer_config.json"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if published:
        path.write_bytes(published.read_bytes())
    elif hasattr(tokenizer, "backend_tokenizer"):
        tokenizer.backend_tokenizer.save(str(path))
    else:
        path.unlink(missing_ok=True)
    return tokenizer


def export(
    model_or_name: nn.Module | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    context: int | None = None,
    batch: int = 1,
    dtype: torch.dtype | str | None = None,
    greedy: bool = False,
    logits: bool = False,
    tokenizer: Any = None,
) -> list[Path]:
    """Writes a model's entry points, weights and tokenizer, and returns the files to compile.

    It takes a name on Hugging Face, a folder, or a Transformers model, which it leaves unchanged.
    A model on the meta device gets no weights. `tokenizer` replaces the model's own.
    """
    if batch < 1 or (context is not None and context < 2):
        raise Error("the batch must be at least 1, and the context at least 2")
    dtype = DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype
    if dtype is not None and dtype not in DTYPES.values():
        raise Error(f"the dtype must be one of {', '.join(DTYPES)}, not {dtype}")
    live = model_or_name if isinstance(model_or_name, nn.Module) else None
    source = os.fspath(model_or_name) if live is None else live.name_or_path
    folder = Path(folder)
    try:
        model = checkpoints.without_weights(source, dtype) if live is None else live
        models.require_supported(model)
        options = Options(models.choose_context(model, context), batch, greedy, logits)
        folder.mkdir(parents=True, exist_ok=True)
        with tracing():
            files = export_entries(models.twin_of(model, dtype), options, folder)
        if live is None:
            checkpoints.link_weights(source, model, folder / "weights")
        elif live.device.type != "meta":
            checkpoints.save_weights(live, folder / "weights")
    except Error as error:
        raise Error(f"cannot export {source or type(live).__name__}: {error}") from error
    try:
        tokenizer = write_tokenizer(source, tokenizer, folder / "tokenizer.json")
    except OSError as error:
        if live is None or tokenizer is not None:
            raise
        warnings.warn(f"the export has no tokenizer: {error}", stacklevel=2)  # It may have moved.
        write_tokenizer("", None, folder / "tokenizer.json")
    description = {"context": options.context, "batch": batch, "greedy": greedy}
    description |= conventions(model.generation_config, tokenizer)
    (folder / "text.json").write_text(json.dumps(description, indent=2) + "\n")
    return files
