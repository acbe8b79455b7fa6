"""The text benchmark counts the floor rightly, and notices wrong logits."""

import json

import pytest
import text_race
import torch
from text_models import Source, floor_bytes
from text_transformers import Eager
from text_turns import Task, error_in


def test_the_floor_has_each_weight_and_live_row_once():
    model = Source("llama7b").architecture("meta")
    matrices = 32 * (4 * 4096 * 4096 + 3 * 4096 * 11008) + 32000 * 4096
    norms, row = 65 * 4096, 32 * 2 * 4096
    assert floor_bytes(model, 16, 4096) == 2 * (matrices + norms + 4096 * row)
    assert floor_bytes(model, 4, 10) == matrices * 18 / 32 + 2 * (norms + 10 * row)


def test_the_check_notices_a_cache_that_forgets():
    class Forgetful(Eager):
        def decode(self):
            self.restart(self.tokens)
            self.prefill()

    model, task = Source("tiny").load("cpu"), Task(8, 4)
    assert error_in(Eager(model), task, model) < text_race.MOST_ERROR
    assert error_in(Forgetful(model), task, model) > text_race.MOST_ERROR


@pytest.mark.slow
def test_a_race_on_the_cpu(tcc, tmp_path, capsys):
    words = f"--device=cpu --model=tiny --context=32 --tokens=4 --threads={torch.get_num_threads()}"
    words += " --prompts 8 --bits 16 4 --contenders tcc transformers --rounds=1 --profile"
    record = tmp_path / "race.json"
    paths = [f"--tcc={tcc.path}", f"--folder={tmp_path}", f"--json={record}"]
    assert text_race.main([*words.split(), *paths]) == 0
    results = json.loads(record.read_text())["results"]
    assert [result["format"] for result in results] == ["bf16", "bf16", "f32", "int4"]
    assert all([*result["samples"]] == ["Prefill of 8", "Decode after 1"] for result in results)
    assert "µs a call" in capsys.readouterr().out
