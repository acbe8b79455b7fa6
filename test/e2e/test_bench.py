"""The benchmarks catch wrong results, count the floor rightly, time fairly and can be resumed."""

import json
import sys
import time
from collections import Counter

import pytest
import torch
from compile_time import Compiled, Cost, target_rows
from contenders import PyTorch, compile_library
from counts import Kernel, count, memory_table, sector_use, total
from estimate import BYTES_PER_SECOND, LAUNCH_SECONDS, collective_seconds, step_seconds
from measure import Setup, measure
from pieces import Task, run_piece
from results import Outcome, Record, Results, save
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
    [("mnist", 0, 0, 0), ("gpt2", 2, 128, 64), ("llama_layers", 2, 256, 64), ("t5", 2, 128, 32)],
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
    row = "| gpt2 train | 10 ±0% 50% | 9 ±0% 56% | 13g ±0% 38% | 5 | 1.300 | 1.15: not all modes"
    assert row in summarize(results)
    results.records["slower"] = job(tcc=20, **{"max-autotune": 23, "max-autotune+graph": 22})
    assert "| 1.100 | 1.15: **missed** |" in summarize(results)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("fp8_rowwise", "0.80 times bfloat16, of 1.4: **missed**"), ("sharded", "each GPU at 80%")],
)
def test_flags_are_held_against_plain_tcc(name, shown):
    timed = {"tcc": Outcome(0, samples=[10] * 3), "plain": Outcome(0, samples=[8] * 3)}
    record = Record("passed", "", name, "train", Floor(10**9, 5 * 10**9, "bfloat16"), timed)
    assert shown in summarize(Results({"size": "full"}, Ceilings(1, {"bfloat16": 1}), {"": record}))


def test_every_job_is_scheduled_once_and_the_targets_come_first():
    assert set(WORKLOAD_NAMES) == WORKLOADS.keys()
    names = [job.name for job in jobs_for(WORKLOAD_NAMES, MODES, BASELINES)]
    assert len(set(names)) == len(names)
    assert names[:2] == [f"{m} train: tcc, eager, compile" for m in ("gpt2", "llama_layers")]


def python_task(name, code):
    return Task(name, lambda record: [sys.executable, "-c", code], nothing_to_do=5)


def test_run_goes_on_from_its_file(tmp_path):
    path, setting = tmp_path / "results.json", {"device": "simulator"}
    tasks = [python_task(f"exit {n}", f"print('bye'); raise SystemExit({n})") for n in (0, 1, 5)]
    assert run_piece(tasks, Results.resume(path, setting), path, time.monotonic() + 19) == 2
    tasks[0] = python_task("exit 0", "raise SystemExit('ran twice')")
    assert run_piece(tasks, Results.resume(path, setting), path, float("inf")) == 0
    records = Results.load(path).records.values()
    assert [record.status for record in records] == ["passed", "failed", "skipped"]

    with pytest.raises(SystemExit, match="made with device 'simulator', not 'H100'"):
        Results.resume(path, {"device": "H100"})


def test_job_longer_than_a_piece_does_not_block_the_rest(tmp_path):
    results, tasks = Results({}), [python_task("slow", "import time; time.sleep(600)")]
    assert run_piece(tasks, results, tmp_path / "results.json", time.monotonic()) == 0
    assert "needs more time" in results.records["slow"].message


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
