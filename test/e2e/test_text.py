"""Language models from tcc.text, against Transformers."""

import copy
import itertools
import json
from dataclasses import replace

import models
import pytest
import torch
from comparison import TOLERANCE, typical_size, value_fault
from speech import spoken
from tcc import Error, text
from tcc.text import sampling
from tcc.text.__main__ import main

VOCABULARY, CONTEXT = 211, 200
#: Weights this large make attention choose, so that a wrong position or mask shows.
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 192, "head_dim": 32}
WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}


def small(kind, **settings):
    hf = models.transformers()
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SMALL | settings)
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return models.randomize_vectors(model).requires_grad_(False)


def build(tcc, files, *flags):
    library = files[0].with_name("llm.so")
    replace(tcc, seconds_allowed=900)(*files, "-o", library, *tcc.arch_flags, *flags)
    return library, library.parent


def ids(count):
    return torch.randint(VOCABULARY, (count,)).tolist()


def continuation(model, prompt, count):
    whole = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)
    return whole[0, len(prompt) :].tolist()


def prefill(llm, rows, starts=None, counts=None, temperature=0.0, top_k=0, top_p=1.0):
    """Pads with an id that is no token."""
    width, size = max(map(len, rows)), len(rows)
    padded = [row + [-7] * (width - len(row)) for row in rows]
    inputs = [padded, starts or [0] * size, counts or [len(row) for row in rows]]
    if hasattr(llm, "temperature"):
        inputs += [[temperature] * size, [top_k] * size, [top_p] * size]
    return llm.prefill(*(torch.tensor(values, device=llm.tokens.device) for values in inputs))


def assert_follows(model, llm, results, rows):
    """The results are the model's for the end of each row. Adds the chosen tokens to the rows."""
    chosen, logits = (result.cpu() for result in results)
    for place, row in enumerate(rows):
        want = model(torch.tensor([row])).logits[0, -1].float()
        tolerance = TOLERANCE[model.dtype]
        assert value_fault(logits[place], want, want, tolerance, typical_size(want)) is None
        assert chosen[place] == logits[place].argmax()
        assert llm.lengths[place] == len(row)
        row.append(int(chosen[place]))
        assert llm.tokens[place, : len(row)].tolist() == row


def assert_converses(model, llm, first, second):
    """A message, an answer, and another of each. The messages have these lengths."""
    rows = [ids(count) for count in first]
    assert_follows(model, llm, prefill(llm, rows), rows)
    for _ in range(2):
        assert_follows(model, llm, llm.decode(), rows)
    more = [row[-1:] + ids(count) for row, count in zip(rows, second, strict=True)]
    rows = [row[:-1] + message for row, message in zip(rows, more, strict=True)]
    assert_follows(model, llm, prefill(llm, more, llm.lengths.tolist()), rows)
    assert_follows(model, llm, llm.decode(), rows)


@pytest.fixture(scope="module")
def llama():
    return small("llama", **GROUPED, tie_word_embeddings=True)


@pytest.fixture(scope="module")
def llama_files(tcc, llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return build(tcc, text.export(llama, folder, context=CONTEXT, batch=2, logits=True))


@pytest.fixture
def generator(package, llama_files):
    return text.Generator(*llama_files, check=True)


def test_conversations_of_different_lengths(llama, generator):
    assert_converses(llama, generator.module, (9, 2), (0, 5))
    rows = [ids(1), ids(1)]  # A new start forgets them.
    assert_follows(llama, generator.module, prefill(generator.module, rows), rows)


def test_export_is_small_tied_and_leaves_the_model(llama, llama_files, generator):
    compiled = generator.module.model
    assert compiled.lm_head.weight is compiled.model.embed_tokens.weight
    assert llama.config._attn_implementation == "eager"
    assert llama.device.type == "cpu"
    saved = torch.export.load(llama_files[1] / "decode.pt2")
    assert all(tensor.is_meta for tensor in saved.state_dict.values())
    assert saved.constants["cache.0.keys"].shape == (2, CONTEXT, 2, 32)
    assert saved.constants["cache.0.keys"].untyped_storage().nbytes() == 4


def assert_refused(llm, call):
    before = {name: buffer.clone() for name, buffer in llm.named_buffers()}
    with pytest.raises(IndexError):
        call()
    assert [n for n, buffer in llm.named_buffers() if not torch.equal(buffer, before[n])] == []


def test_the_cache_fills_to_its_end_and_no_further(llama, generator):
    llm, rows = generator.module, [ids(CONTEXT - 2), ids(3)]
    assert_follows(llama, llm, prefill(llm, rows), rows)
    # The first row's padding lies past the end, which is no error.
    more = [rows[0][-1:], rows[1][-1:] + ids(6)]
    rows[1] += more[1][1:]
    assert_follows(llama, llm, prefill(llm, more, llm.lengths.tolist()), rows)
    assert_follows(llama, llm, llm.decode(), rows)
    assert llm.lengths[0] == CONTEXT
    assert_refused(llm, llm.decode)


def test_a_bad_prefill_changes_nothing(generator):
    llm, rows = generator.module, [[1, 2, 3], [4, 5]]
    prefill(llm, [ids(4), ids(4)], temperature=0.5)
    for fault in (
        {"rows": [[1, VOCABULARY, 3], [4, 5]]},
        {"rows": [[1, 2, 3], [-1, 5]]},
        {"starts": [CONTEXT - 2, 0]},
        {"starts": [0, -1]},
        {"starts": [5, 0]},
        {"counts": [3, 0]},
        {"counts": [4, 2]},
        {"temperature": -1.0},
        {"top_k": -1},
        {"top_p": 1.5},
    ):
        assert_refused(llm, lambda fault=fault: prefill(llm, **{"rows": rows} | fault))


def test_samples_repeat_from_the_seed(llama, generator):
    prompt = ids(3)

    def draw(seed, **settings):
        torch.manual_seed(seed)
        return generator.generate([prompt, prompt], 4, temperature=2.0, **settings)

    first = draw(1)
    assert first == draw(1)
    assert first != draw(2)
    assert first[0] != first[1]
    # Decode reads the settings that prefill has left.
    assert draw(1, top_k=1) == draw(1, top_p=0.0) == [continuation(llama, prompt, 4)] * 2


def test_gpt2_from_a_folder_by_the_command(tcc, package, tmp_path, capsys):
    model, source, folder = small("gpt2"), tmp_path / "source", tmp_path / "llm"
    prompts = [ids(7), ids(1), ids(3)]
    whole = [continuation(model, prompt, 5) for prompt in prompts]
    model.generation_config.eos_token_id = stop = whole[0][2]
    model.save_pretrained(source)
    main([str(source), "-o", str(folder), f"--context={CONTEXT}", "--batch=2", "--greedy"])
    files = folder / "prefill.pt2", folder / "decode.pt2"
    assert capsys.readouterr().out == f"tcc {files[0]} {files[1]} -o llm.o\n"
    assert (folder / "weights").readlink() == source
    described = {"context": CONTEXT, "batch": 2, "greedy": True, "stop_tokens": [stop]}
    assert json.loads((folder / "text.json").read_text()) == described | {"chat": None}

    generator = text.Generator(*build(tcc, files))
    assert generator.generate(prompts, 5) == [row[: [*row, stop].index(stop)] for row in whole]
    with pytest.raises(Error, match="past the end of the cache"):
        generator.generate(prompts, CONTEXT - 5)
    with pytest.raises(Error, match="exported with --greedy"):
        generator.generate(prompts, 5, temperature=1.0)
    with pytest.raises(IndexError):
        generator.generate([[VOCABULARY]], 5)


def warped(logits, temperature, top_k, top_p):
    """Transformers' probabilities."""
    hf = models.transformers()
    scores = hf.TemperatureLogitsWarper(temperature)(None, logits)
    scores = hf.TopKLogitsWarper(top_k)(None, scores) if top_k else scores
    scores = hf.TopPLogitsWarper(top_p)(None, scores) if top_p < 1 else scores
    return scores.softmax(-1)


def settings_for(logits, *settings):
    return [torch.tensor(value).repeat(len(logits)) for value in settings]


@pytest.mark.parametrize("top_p", [0.0, 0.35, 0.9, 1.0])
@pytest.mark.parametrize("top_k", [0, 1, 7, 1000])
def test_sampler_keeps_what_transformers_keeps(top_k, top_p):
    logits = 2 * torch.randn(16, VOCABULARY)
    logits[:, 5] = -torch.inf
    if top_p == 1:  # Top-k keeps all of a tie. Which of one top-p keeps is left open.
        logits = logits.round()
    found = sampling.candidates(logits, *settings_for(logits, 0.7, top_k, top_p))
    kept = torch.zeros_like(found.is_kept).scatter(1, found.tokens, found.is_kept)
    assert torch.equal(kept, warped(logits, 0.7, top_k, top_p) > 0)


def test_compiled_sampler_draws_with_transformers_probabilities(export):
    draws, logits = 1024, torch.randn(1, 12)
    cases = [(1.0, 0, 1.0), (0.6, 4, 1.0), (1.5, 9, 0.7), (0.0, 0, 1.0)]
    columns = [torch.tensor(c).repeat_interleave(draws) for c in zip(*cases, strict=True)]
    inputs = dict(zip(("temperature", "top_k", "top_p"), columns, strict=True))
    model = export(sampling.sample, {"logits": logits.repeat(len(cases) * draws, 1)} | inputs)
    *sampled, greedy = model.run(flags=["--seed=3"])["output.0"].view(-1, draws)
    assert greedy.unique().tolist() == [logits.argmax()]
    for case, tokens in zip(cases, sampled, strict=False):
        chance = warped(logits, *case)[0]
        deviation = (draws * chance * (1 - chance)).sqrt()
        assert ((tokens.bincount(minlength=12) - draws * chance).abs() <= 4 * deviation).all()


LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.5] * 16,
    "long_factor": [4.0] * 16,
}
PHI3 = {"intermediate_size": 192, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("kind", "settings", "context", "reason"),
    [
        ("mamba", {}, None, "recurrent state"),
        ("bloom", {}, None, "takes no position_ids"),
        ("gptj", {"rotary_dim": 16}, None, "AttentionInterface"),
        ("bert", {"intermediate_size": 192}, None, "not causal"),
        ("roberta", {"is_decoder": True, "pad_token_id": 1}, None, "from its padding token"),
        ("gpt2", {}, 257, "no positions past 256 tokens"),
        ("phi3", PHI3 | {"rope_parameters": LONG_ROPE}, 65, "frequencies change past 64 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_refused_models(kind, settings, context, reason, tmp_path):
    with pytest.raises(Error, match=reason):
        text.export(small(kind, **copy.deepcopy(settings)), tmp_path, context=context)


def test_weights_replace_only_what_an_export_wrote(llama, tmp_path):
    from tcc.text import checkpoints

    source, weights = tmp_path / "source", tmp_path / "weights"
    llama.save_pretrained(source)
    published = (source / "model.safetensors").read_bytes()
    checkpoints.link_weights(str(source), llama, weights)
    checkpoints.save_weights(small("gpt2"), weights)
    assert (source / "model.safetensors").read_bytes() == published
    checkpoints.link_weights(str(source), llama, weights)
    assert weights.readlink() == source
    with pytest.raises(Error, match="no export wrote it"):
        checkpoints.save_weights(llama, source)


ARCHITECTURES = {
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 8},
    "qwen2": GROUPED | WINDOWED | {"use_sliding_window": True},
    "qwen3": GROUPED,
    "gemma": GROUPED,
    "gemma2": GROUPED | WINDOWED | {"attn_logit_softcapping": 1.0},
    "gemma3_text": GROUPED | WINDOWED,
    "phi": {"intermediate_size": 192},
    "phi3": PHI3 | {"rope_parameters": LONG_ROPE},
    "gpt_neox": {"intermediate_size": 192},
    "opt": {"ffn_dim": 192, "word_embed_proj_dim": 64, "init_std": 0.1},
    "olmo2": GROUPED,
    "granite": GROUPED | {"logits_scaling": 4.0},
    "starcoder2": GROUPED | {"sliding_window": 8},
    "mixtral": GROUPED | {"num_local_experts": 4},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architectures(tcc, package, kind, tmp_path):
    model = small(kind, **copy.deepcopy(ARCHITECTURES[kind]))
    model.save_pretrained(tmp_path / "source")
    options = {"context": 64, "batch": 2, "greedy": True, "logits": True}
    files = text.export(tmp_path / "source", tmp_path / "llm", **options)
    assert_converses(model, text.Generator(*build(tcc, files)).module, (19, 6), (2, 11))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sixteen_bits(tcc, package, llama, dtype, tmp_path):
    files = text.export(llama, tmp_path, context=CONTEXT, dtype=dtype, logits=True)
    rounded = type(llama).from_pretrained(tmp_path / "weights", dtype=dtype).requires_grad_(False)
    assert_converses(rounded, text.Generator(*build(tcc, files)).module, [19], [4])


@pytest.mark.slow
def test_smollm2_chats_as_in_transformers(fast_tcc, package, tmp_path):
    hf, name = models.transformers(), "HuggingFaceTB/SmolLM2-135M-Instruct"
    files = text.export(name, tmp_path, context=256, batch=2, dtype="float32", greedy=True)
    generator = text.Generator(*build(fast_tcc, files), device=fast_tcc.device)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)

    def render(*texts):
        turns = zip(("user", "assistant", "user"), texts, strict=False)
        messages = [{"role": role, "content": content} for role, content in turns]
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    assert render("a", "b", "c") == "{first}a{after}b{between}c{after}".format(**generator.chat)
    questions = ["What is the capital of France?", "Tell me a long story about an old lighthouse."]
    wanted = [continuation(model, tokenizer.encode(render(q)), 64) for q in questions]
    answers = generator.generate(questions, 64, chat=True)
    assert answers == tokenizer.batch_decode(wanted, skip_special_tokens=True)


@pytest.mark.slow
def test_whisper_transcribes_as_in_transformers(fast_tcc, package, tmp_path):
    sentences = "The weather is very nice today, so we will go for a walk.", "Good morning."
    clips = [spoken(sentence, tmp_path).numpy() for sentence in sentences]
    hf, name = models.transformers(), "openai/whisper-tiny"
    processor = hf.AutoProcessor.from_pretrained(name)
    features = processor(clips, sampling_rate=16000, return_tensors="pt").input_features
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    wanted = model.generate(features, language="en", task="transcribe")

    files = text.export(name, tmp_path / "whisper", batch=2, greedy=True)
    generator = text.Generator(*build(fast_tcc, files), device=fast_tcc.device)
    prompt = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    texts = generator.generate([prompt] * 2, features=features)
    assert texts == processor.batch_decode(wanted, skip_special_tokens=True)
    assert "we will go" in texts[0]


@pytest.mark.slow
@pytest.mark.gpu_code
@pytest.mark.filterwarnings("ignore:the model was made for")
def test_llama_7b_decodes_by_reading_its_weights_and_cache_once(tcc, tmp_path):
    hf, context, report = models.transformers(), 4096, tmp_path / "report.json"
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(config := hf.LlamaConfig())
    files = text.export(model, tmp_path, context=context, dtype="bfloat16", greedy=True)
    flags = "--arch=sm_90", f"--report={report}"
    replace(tcc, seconds_allowed=900)(*files, "-o", tmp_path / "llm.o", *flags)
    steps = [step for step in json.loads(report.read_text())["steps"] if step["entry"] == "decode"]
    layers = config.num_hidden_layers
    floor = 2 * (model.num_parameters() + 2 * layers * context * config.hidden_size)
    assert 0.95 * floor <= sum(step["bytes"] for step in steps) <= 1.05 * floor
    attentions = [place for place, step in enumerate(steps) if step["kind"] == "attention"]
    assert len(attentions) == layers
    assert max(after - before for before, after in itertools.pairwise(attentions)) <= 6
    assert len(steps) <= 6 * (layers + 1)  # The embedding, the head and argmax count as a layer.
