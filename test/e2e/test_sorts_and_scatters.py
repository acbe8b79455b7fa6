"""The radix sort, the selection of the largest, scans, and scatters of whole rows."""

import pytest
import torch
from harness import leaf
from torch.export import Dim
from training import report_of

slow = pytest.mark.slow


def kinds_of(model, mode="infer"):
    return [step["kind"] for step in report_of(model, mode=mode)["steps"]]


def stable_sort(x):
    return (*x.sort(stable=True, descending=True),)


def test_a_radix_sort_is_stable_across_blocks(export):
    x = torch.randn(17001).bfloat16().float()
    x[[3, 9000]], x[5], x[77] = torch.nan, torch.inf, -torch.inf
    model = export(stable_sort, {"x": x})
    model.check(exact=True)
    assert kinds_of(model).count("sort") == 8


@slow
def test_a_radix_sort_of_any_sizes(export):
    def wide(rows, length):
        keys = torch.randint(-(2**62), 2**62, (rows, length))
        keys[:, ::7], keys[:, 1::11] = 2**63 - 1, -(2**63)
        return {"x": keys}

    sizes = {"x": {0: Dim("rows"), 1: Dim("length")}}
    model = export(stable_sort, wide(3, 40), dynamic=sizes)
    for rows, length in [(2, 2), (3, 513), (2, 9000)]:
        model.check(inputs=wide(rows, length), exact=True)


@slow
def test_a_radix_sort_leaves_out_the_padding_of_a_masked_tensor(export):
    x = torch.randn(9000).round(decimals=1)
    export(lambda x: stable_sort(x[x < 0.5]), {"x": x}).check(exact=True)


def test_the_largest_of_a_long_row_are_the_first_among_ties(export):
    x = torch.randint(300, (2, 9001)).float()
    x[1, -3:] = torch.nan
    results = export(lambda x: (*x.topk(20),), {"x": x}).run()
    order = x.argsort(stable=True, descending=True)[:, :20]
    assert torch.equal(results["output.1"], order)


@slow
def test_the_largest_of_a_row_of_any_length(export):
    def row(length):
        return {"x": torch.randperm(length).float()[None].requires_grad_()}

    model = export(lambda x: (*x.topk(5),), row(5000), dynamic={"x": {1: Dim("n", min=5)}})
    for length in (5, 70, 30000):
        model.check(inputs=row(length), exact=True)


def pass_messages(x, weights, source, target):
    messages = x[source] * weights[:, None].sigmoid()
    return torch.zeros_like(x).scatter_add(0, target[:, None].expand_as(messages), messages)


def graph(nodes=600, edges=9000):
    target = torch.randint(nodes, (edges,))
    target[1000:4000] = 7
    source = torch.randint(nodes, (edges,))
    return {"x": leaf(nodes, 8), "weights": leaf(edges), "source": source, "target": target}


def test_messages_are_summed_without_being_stored(export):
    model = export(pass_messages, graph())
    model.check()
    wide = export(pass_messages, graph() | {"x": leaf(600, 256)})
    assert report_of(wide, mode="infer")["kernel_bytes"] < 9000 * 256 * 4 / 2


def test_a_bad_index_within_a_sum_of_messages_is_reported(export):
    inputs = graph(50, 200)
    model = export(pass_messages, inputs)
    inputs["source"][123] = 50
    assert "out of range" in model.run_error(inputs=inputs)


def test_an_expanded_index_names_whole_slices(export):
    def program(x, index, values):
        rows, both = index[:, :, None].expand(2, 5, 3), index[:1, :, None].expand(2, 5, 3)
        return (
            x.gather(1, rows),
            x.gather(1, rows[:, :, :2]),
            x.scatter_add(1, both, values),
            x.scatter_reduce(1, rows, values, "amax"),
        )

    index = torch.tensor([[3, 0, 3, 1, 3], [2, 2, 0, 1, 0]])
    export(program, {"x": leaf(2, 4, 3), "index": index, "values": leaf(2, 5, 3)}).check()


def test_the_order_of_a_sort_needs_no_second_sort(export):
    def route(x, scores):
        order = scores.topk(2).indices.flatten().sort(stable=True).indices
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(len(order))
        routed = x[order // 2] * torch.arange(len(order))[:, None]
        return routed[inverse].view(-1, 2, 4).prod(1)

    model = export(route, {"x": leaf(4500, 4), "scores": torch.randn(4500, 6)})
    model.check()
    assert kinds_of(model, "grad").count("sort") == 1


def running(x):
    return x.cumprod(1), x.logcumsumexp(1), *x.cummax(1), *x.cummin(0)


def test_scans_of_any_length_take_a_few_kernels(export):
    def factors(length):
        x = 1 + torch.randn(3, length) / 20
        x[1, 1], x[2, ::50] = 0, 0
        return {"x": x.requires_grad_()}

    model = export(running, factors(100), dynamic={"x": {1: Dim("length")}})
    model.check(inputs=factors(133))
    assert len(kinds_of(model)) <= 12


@slow
def test_long_scans_go_in_pieces(export):
    x = 1 + torch.randn(2, 9001) / 500
    x[1, 5000] = 0
    export(running, {"x": x.requires_grad_()}).check()


def test_indices_that_depend_on_no_input_are_sorted_at_compile_time(export):
    def relative(table):
        positions = torch.arange(100)
        return table[(positions[:, None] * 3 - positions).clamp(-50, 249) + 50]

    model = export(relative, {"table": leaf(300, 40)})
    assert "sort" not in {step["kind"] for step in report_of(model, mode="grad")["steps"]}
    assert "prim.table" in model.emit("prim", "grad")
    model.check()


def test_a_cpu_sorts_by_digits_where_a_gpu_still_counts(export):
    inputs = {"x": torch.randn(2000, 4), "to": torch.randint(50, (2000,))}
    model = export(lambda x, to: x.new_zeros(50, 4).index_add(0, to, x), inputs)
    assert "radix_pass" in model.emit("kernel", flags=["--arch=cpu"])
    assert "radix_pass" not in model.emit("kernel", flags=["--arch=sm_80"])
    model.check(device="cpu")
