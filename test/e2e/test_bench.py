"""The benchmarks catch wrong results, count the floor rightly, time fairly and can be resumed."""

import json
import sys
import time
import zipfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
import run
import torch
from compile_time import Compiled, Cost, target_rows
from contenders import PyTorch, compile_library
from counts import Kernel, count, memory_table, sector_use, total
from cpu_contenders import pytorch_step
from cpu_race import find_faults, race, race_table
from cpu_workloads import make_workload
from estimate import BYTES_PER_SECOND, LAUNCH_SECONDS, collective_seconds, step_seconds
from evidence import folder_name
from float8_baseline import ScaledLinear
from float8_emulation import Float8Linear
from inductor_plans import Plan, comparison
from machine import Setup
from measure import measure
from pieces import Task, run_piece
from results import EVIDENCE, RECORD, RESULTS, Outcome, Record, Results, save
from roofline import Ceilings, Floor, floor_of
from schedule import BASELINES, MODES, WORKLOAD_NAMES, Job, jobs_for
from summary import summarize
from tables import publish
from timing import time_side_by_side
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, Call, Workload, attention_flops


@pytest.mark.parametrize(
    ("name", "mode", "wrong"),
    [
        ("layer_norm", "grad", {"output", "x"}),
        ("mnist", "train", {"output", "state.optimizer.exp_avg.layer.2.weight"}),
        ("adamw", "train", {"state.weight"}),
    ],
)
def test_results_are_checked_and_not_timed(tcc, tmp_path, simulator_in_process, name, mode, wrong):
    workload, setup = WORKLOADS[name](True, mode), Setup(str(tcc.path))
    file = compile_library(tcc.path, workload, mode, setup.arch, tmp_path)
    [record] = measure(Job(name, mode, ("eager",)), workload, file, setup)
    assert record.status == "passed"
    assert [(c.wrong, c.samples) for c in record.contenders.values()] == [([], [])] * 2

    next(workload.module.parameters()).data *= 1.1
    [record] = measure(Job(name, mode), workload, file, setup)
    assert record.status == "failed"
    assert wrong <= set(record.contenders["tcc"].wrong)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fp8_delayed", "sharded"])
def test_flags_are_checked_beside_plain_tcc(tcc, tmp_path, simulator_in_process, name):
    pytest.importorskip("transformers")
    workload, setup = WORKLOADS[name](True, "train"), Setup(str(tcc.path))
    file = compile_library(tcc.path, workload, "train", setup.arch, tmp_path)
    report = json.loads(file.with_suffix(".json").read_text())
    assert report["fp8_matmuls"] + report["collectives"] > 0
    [record] = measure(Job(name, "train"), workload, file, setup)
    outcomes = {who: (c.wrong, c.failure) for who, c in record.contenders.items()}
    assert outcomes == {"tcc": ([], ""), "plain": ([], "")}


def test_estimate_hides_a_collective_only_behind_later_work():
    work = {"kind": "loop", "bytes": BYTES_PER_SECOND * (1 - LAUNCH_SECONDS)}
    send = {"kind": "collective", "op": "all_reduce", "bytes": 9e10}
    sending = collective_seconds(send, 8)
    assert sending == pytest.approx(2 * 7 / 8 * 9e10 / 360e9, rel=1e-3)

    def seconds(*steps):
        return step_seconds({"steps": steps}, 8)

    wait_for_all, wait_for_older = ({"kind": "wait", "bytes": 0, "pending": n} for n in (0, 1))
    assert seconds(send, work, wait_for_all) == pytest.approx(1)
    assert seconds(work, send, wait_for_all) == pytest.approx(1 + sending)
    assert seconds(send, send, wait_for_older, work) == pytest.approx(sending + 1)


@pytest.mark.parametrize(
    ("name", "batch", "width", "causal_length"),
    [
        ("mnist", 0, 0, 0),
        ("resnet50", 0, 0, 0),
        ("gpt2", 2, 128, 64),
        ("llama_layers", 2, 256, 64),
        ("t5", 2, 128, 32),
    ],
)
def test_floor_has_the_flops_that_pytorch_counts(name, batch, width, causal_length):
    if name != "mnist":
        pytest.importorskip("transformers")
    workload = WORKLOADS[name](True, "train")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        workload.module(**workload.inputs).backward()
    scores = (batch, width, causal_length, causal_length)
    masked = 3 * (attention_flops(*scores, False) - attention_flops(*scores, True))
    expected = pytest.approx(counter.get_total_flops() - masked, rel=1e-3)  # Rotary angles.
    assert floor_of(workload, "train", 4).flops == expected


@pytest.mark.parametrize(
    ("name", "mode", "passes"),
    [("softmax", "infer", 2), ("softmax", "grad", 5), ("adamw", "train", 7)],
)
def test_floor_counts_passes_over_memory(name, mode, passes):
    workload = WORKLOADS[name](True, mode)
    [size] = [tensor.nbytes for tensor in workload.inputs.values()]
    assert floor_of(workload, mode, 0 if name == "adamw" else size).bytes == passes * size


@pytest.mark.parametrize("name", ["gpt2", "llama_layers"])
def test_baselines_pass_is_causal_while_traced(name):
    pytest.importorskip("transformers")
    workload = WORKLOADS[name](True, "infer")
    workload.tune_for_pytorch(workload.module)
    graph = torch.export.export(workload.module, (), workload.inputs).graph
    [call] = [node for node in graph.nodes if "scaled_dot_product" in str(node.target)]
    assert call.args[3:] == (None, 0.0, True)


def test_restart_undoes_steps():
    step = PyTorch(WORKLOADS["mnist"](True, "train"), "train", torch.ones(()), "cpu")
    step()
    first = {name: tensor.clone() for name, tensor in step.results().items()}
    step()
    step.restart()
    step()
    torch.testing.assert_close(step.results(), first, rtol=0, atol=0)


class ScriptedGpu:
    """A call takes its own time, or a tenth of that if its data is in the cache."""

    cache_bytes = 1000

    def __init__(self):
        self.now, self.cached = 0, False

    def work(self, milliseconds):
        self.now += milliseconds / 10 if self.cached else milliseconds
        self.cached = True

    def evict(self):
        self.now, self.cached = self.now + 1000, False

    def mark(self):
        return self.now

    def milliseconds(self, start, end):
        return end - start


@pytest.mark.parametrize(("moved", "expected"), [(3999, [10, 30]), (4000, [1, 3])])
def test_cache_is_emptied_off_the_clock_for_small_data_only(moved, expected):
    gpu = ScriptedGpu()
    calls = {"a": lambda: gpu.work(10), "b": lambda: gpu.work(30)}
    samples = time_side_by_side(gpu, calls, moved)
    assert list(samples.values()) == [[milliseconds] * 15 for milliseconds in expected]


def test_speed_up_is_over_the_best_mode_within_each_job():
    def job(**times):
        timed = {name: Outcome(0, samples=[each] * 3) for name, each in times.items()}
        return Record("passed", "", "gpt2", "train", Floor(10**9, 5 * 10**9, "bfloat16"), timed)

    results = Results({"size": "full"}, Ceilings(1e12, {"bfloat16": 1e12}))
    results.records["first"] = job(tcc=10, eager=9, compile=14, **{"compile+graph": 13})
    row = "| gpt2 train | 10 ±0% 50% | 9 ±0% 56% | 13g ±0% 38% | 5 | 1.300 | 1.25: not all modes"
    assert row in summarize(results)
    results.records["slower"] = job(tcc=20, **{"max-autotune": 23, "max-autotune+graph": 22})
    assert "| 1.100 | 1.25: **missed** |" in summarize(results)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("fp8_rowwise", "0.80 times bfloat16, of 1.4: **missed**"), ("sharded", "each GPU at 80%")],
)
def test_flags_are_held_against_plain_tcc(name, shown):
    timed = {"tcc": Outcome(0, samples=[10] * 3), "plain": Outcome(0, samples=[8] * 3)}
    record = Record("passed", "", name, "train", Floor(10**9, 5 * 10**9, "bfloat16"), timed)
    assert shown in summarize(Results({"size": "full"}, Ceilings(1, {"bfloat16": 1}), {"": record}))


def scheduled(monkeypatch, tcc, device, *options):
    monkeypatch.setattr(sys, "argv", ["run.py", f"--tcc={tcc.path}", *options])
    setup = Setup(str(tcc.path), device, "cuda" if device == "cuda" else "cpu")
    return run.choose_tasks(run.parse_arguments(), setup, Results({}))


def test_every_job_is_scheduled_once_and_the_most_telling_come_first(monkeypatch, tcc, tmp_path):
    assert set(WORKLOAD_NAMES) == WORKLOADS.keys()
    tasks = scheduled(monkeypatch, tcc, "cuda")
    names = [task.name for task in tasks]
    assert len(set(map(folder_name, names))) == len(names)
    assert names[:5] == [
        "self-test",
        "gpt2 train: tcc, eager, compile",
        "gpt2 example: 100 steps",
        "gpt2 example: compute-sanitizer",
        "gpt2 train: tcc, max-autotune",
    ]
    assert {job.name for job in jobs_for(WORKLOAD_NAMES, MODES, BASELINES)} < set(names)
    words = {word for task in tasks for word in task.command(tmp_path)}
    assert set(map(str, Path(__file__).parent.glob("test_*.py"))) < words
    assert max(task.seconds_allowed for task in tasks) < 60 * run.MINUTES_IN_A_PIECE

    rehearsed = [task.name for task in scheduled(monkeypatch, tcc, "sim")]
    assert rehearsed[:2] == names[:2]
    assert {name.split()[0] for name in rehearsed} == {"self-test", "tests:", *WORKLOAD_NAMES}


def python_task(name, code, seconds=60):
    """The code finds the job's folder in `folder`."""
    start = "import os, pathlib, sys, time; folder = pathlib.Path(sys.argv[1])\n"
    return Task(name, lambda at: [sys.executable, "-c", start + code, at], seconds, nothing_to_do=5)


def evidence_in(folder):
    with zipfile.ZipFile(folder / EVIDENCE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_run_goes_on_from_its_folder_and_keeps_the_files_of_failures(tmp_path):
    path, setting = tmp_path / RESULTS, {"device": "simulator"}
    code = "print('bye'); (folder / 'profile.json').touch(); (folder / 'model.so').touch()"
    tasks = [python_task(f"exit {n}", f"{code}; sys.exit({n})") for n in (0, 1, 5)]
    assert run_piece(tasks, Results.resume(path, setting), tmp_path, time.monotonic() + 19) == 2
    tasks[0] = python_task("exit 0", "sys.exit('ran twice')")
    assert run_piece(tasks, Results.resume(path, setting), tmp_path, float("inf")) == 0
    records = Results.load(path).records.values()
    assert [record.status for record in records] == ["passed", "failed", "skipped"]
    assert {file.name for file in tmp_path.iterdir()} == {RESULTS, EVIDENCE}
    always = {"log.txt": b"bye\n", "profile.json": b""}
    expected = {f"exit-{n}/{name}": data for n in (0, 1, 5) for name, data in always.items()}
    assert evidence_in(tmp_path) == expected | {"exit-1/model.so": b""}

    with pytest.raises(SystemExit, match="made with device 'simulator', not 'H100'"):
        Results.resume(path, {"device": "H100"})


def test_job_that_hangs_is_stopped_and_shows_where(tmp_path):
    partly = Record("passed", contenders={"tcc": Outcome(0, samples=[1])}, ceilings=Ceilings(1, {}))
    code = f"(folder / {RECORD!r}).write_text({json.dumps(asdict(partly))!r})\n"
    code += "def hang(): time.sleep(600)\nhang()"
    results, tasks = Results({}), [python_task("slow", code, seconds=3), python_task("next", "")]
    assert run_piece(tasks, results, tmp_path, float("inf")) == 0
    slow, following = results.records.values()
    assert (slow.status, slow.message, following.status) == (
        "failed",
        "stopped after 3 s",
        "passed",
    )
    assert (slow.contenders, results.ceilings) == (partly.contenders, partly.ceilings)
    assert b"in hang" in evidence_in(tmp_path)["slow/log.txt"]


def test_job_longer_than_a_piece_does_not_block_the_rest(tmp_path):
    results, tasks = Results({}), [python_task("slow", "time.sleep(600)")]
    assert run_piece(tasks, results, tmp_path, time.monotonic()) == 0
    assert "needs more time" in results.records["slow"].message


def test_archive_stays_under_16_mib_and_names_what_it_lacks(tmp_path):
    code = """if True:
        print("first", "x" * 2**21, "last")
        for mebibytes in (0, 9, 20):
            (folder / f"{mebibytes}.bin").write_bytes(os.urandom(mebibytes * 2**20))
        sys.exit(1)
    """
    run_piece([python_task(name, code) for name in "ab"], Results({}), tmp_path, float("inf"))
    assert 9 * 2**20 < (tmp_path / EVIDENCE).stat().st_size < 16 * 2**20
    kept = evidence_in(tmp_path)
    for job in "ab":
        assert kept[f"{job}/log.txt"].split()[::4] == [b"first", b"last"]
        here = {name.removeprefix(f"{job}/") for name in kept if name.startswith(job)}
        left_out = set(kept[f"{job}/left-out.txt"].decode().split())
        assert here ^ left_out == {"log.txt", "left-out.txt", "0.bin", "9.bin", "20.bin"}


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_float8_baseline_follows_the_recipe(recipe):
    layer, x = torch.nn.Linear(32, 48), torch.randn(2, 16, 32, requires_grad=True)
    gradient = torch.randn(2, 16, 48)

    def results(module, x, weight, gradient):
        y = module(x)
        return y, *torch.autograd.grad(y, (x, weight), gradient)

    ours = ScaledLinear(layer, recipe == "rowwise")
    expected = results(Float8Linear(layer, recipe, False), x, layer.weight, gradient)
    torch.testing.assert_close(results(ours, x, ours.weight, gradient), expected)

    # On the meta device, PyTorch checks the layouts and the scales as it does for a GPU.
    ours, x, gradient = (each.to("meta", torch.bfloat16) for each in (ours, x, gradient))
    shapes = [tensor.shape for tensor in results(ours, x, ours.weight, gradient)]
    assert shapes == [tensor.shape for tensor in expected]


def test_plans_that_lose_to_inductor_stand_out():
    row = comparison({"gpt2": Plan(7.8e9, 294, 3.271e9)}).splitlines()[-1]
    assert row == "| `gpt2` | 7.80 GB | 11.93 GB | **294** | 293 | 3.27 GB | 3.27 GB |"


def test_results_survive_their_file_and_other_files_are_refused(tmp_path):
    path = tmp_path / "results.json"
    record = Record("passed", floor=Floor(1, 2, "float32"), contenders={"tcc": Outcome(0.5)})
    results = Results({}, Ceilings(1, {"float32": 2}), {"job": record})
    save(results, path)
    assert Results.load(path) == results
    path.write_text(json.dumps({"workloads": []}))
    with pytest.raises(SystemExit, match="holds no results"):
        Results.resume(path, {})


def test_missed_and_failed_targets_are_shown():
    report = {"kernel_bytes": 9.5e9, "launches": 151, "saved_bytes": 1, "spill_bytes": 8}
    compiles = {("gpt2", "grad"): Compiled(Cost(1, 1, 1), report), ("llama7b", "grad"): None}
    met = [row[-1] == "met" for row in target_rows(compiles)]
    assert met == [True, False, True, False, False, False, False]


def test_counts_show_a_strided_read(tcc, simulator_in_process):
    workload = Workload(Call(lambda _, x: x[:, 0] + 1), {"x": torch.randn(4096, 8)})
    kernels = count(tcc.path, workload, "infer", transactions=True)
    assert sector_use(total(kernels)) == (4 + 4) / (32 + 4)
    assert "| 22.2% | **missed** |" in memory_table(kernels)


@pytest.mark.parametrize(("conflicts", "verdict"), [(0, "| met |"), (1, "| **missed** |")])
def test_counts_allow_no_bank_conflict_in_a_loop(conflicts, verdict):
    counts = Counter(launches=1, bank_conflicts=5, loop_bank_conflicts=conflicts)
    assert memory_table([Kernel("softmax", "row", counts)]).endswith(verdict)


def test_tables_replace_only_their_part_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- begin t -->\nold\n<!-- end t -->\nb\n")
    publish({"t": "new"}, page)
    assert page.read_text() == "a\n<!-- begin t -->\nnew\n<!-- end t -->\nb\n"


def test_cpu_race_times_only_contenders_that_are_right(tcc):
    result = race("mnist-train", tcc.path, ["eager"], torch.get_num_threads(), rounds=1)
    header, _, row = race_table([result]).splitlines()
    assert header == "| Workload | tcc | eager | Speed-up | tcc's compile time |"
    assert (result.faults, row.count(" ms |")) == ({}, 2)

    eager, right, scaled = (pytorch_step(make_workload("mnist-train"), "train") for _ in range(3))
    frozen = pytorch_step(make_workload("mnist-train"), "infer")
    steps = {"eager": eager, "right": right, "scaled": lambda: 1.001 * scaled(), "frozen": frozen}
    assert find_faults(steps, "train") == {"scaled": "wrong result", "frozen": "wrong update"}


@pytest.mark.slow
@pytest.mark.usefixtures("simulator_in_process")
def test_a_tuned_workload_is_still_right(tcc, tmp_path):
    workload, setup = WORKLOADS["mnist"](True, "train"), Setup(str(tcc.path))
    file = compile_library(tcc.path, workload, "train", setup.arch, tmp_path, tune_on="sim")
    assert json.loads(file.with_suffix(".json").read_text())["tunables"]
    [record] = measure(Job("mnist", "train", ("eager",)), workload, file, setup)
    assert record.status == "passed"
