"""Runs the samples of a case and gives each a verdict."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from comparison import EAGER_FACTOR, coarsest_type, error_of, faults
from harness import Function, read_tensors, write_tensors
from reference import run_eager

RIGHT, PARTLY, REFUSED = "right", "partly checked", "refused"
UNEXPORTABLE, WRONG, CRASHED = "not exportable", "wrong", "crashed"
OUTCOMES = [RIGHT, PARTLY, REFUSED, UNEXPORTABLE, WRONG, CRASHED]

#: Entries that return uninitialized memory.
UNINITIALIZED = re.compile(r"(new_)?empty.*")
#: Entries that may name any of several equal elements, or list them in any order.
FREE_TIES = {"argsort", "kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
#: Entries whose whole effect is smaller than the tolerance.
EXACT = {"nextafter"}
#: Where terms cancel in f32, the order of a sum moves its error by up to this factor.
CANCELLING_FACTOR = 8
SPECIAL = {torch.isnan: "NaN", torch.isposinf: "inf", torch.isneginf: "-inf"}


def verdict(sample, outcome, detail=""):
    return {
        "sample": sample.number,
        "arguments": sample.description,
        "outcome": outcome,
        "detail": detail,
    }


def tally_of(verdicts):
    return Counter(v["outcome"] for v in verdicts)


def passes(tally):
    """Every exportable sample is right, and there is one."""
    return set(tally) - {UNEXPORTABLE} == {RIGHT}


def fails(tally):
    return WRONG in tally or CRASHED in tally


def differences(sample, actual, exact=False):
    """Against float64, or else against the sample's own type, whose rounding some ops show."""
    precision = coarsest_type(sample.inputs.values())
    own = faults(actual, sample.eager, sample.eager, precision, exact)
    alike = all(
        sample.precise.produced.get(name, t).shape == t.shape
        for name, t in sample.eager.produced.items()
    )
    if not own or exact or not alike:
        return own
    return faults(actual, sample.eager, sample.precise, precision)


def is_ill_conditioned(sample, actual, found):
    """Whether PyTorch misses float64 too in each faulty result, and by a like amount."""
    precision = coarsest_type(sample.inputs.values())
    eager, precise = sample.eager.produced, sample.precise.produced
    factor = EAGER_FACTOR if precision.itemsize == 2 else CANCELLING_FACTOR

    def names(listed):
        return {fault.partition(":")[0] for fault in listed}

    def error(results, name):
        return error_of(results[name], precise[name]).norm()

    def comparable(name):
        alike = name in actual and actual[name].shape == eager[name].shape
        if not alike or not eager[name].is_floating_point():
            return False
        in_place = all(is_kind(actual[name]).equal(is_kind(eager[name])) for is_kind in SPECIAL)
        return in_place and error(actual, name) <= factor * error(eager, name)

    if any(precise.get(name, t).shape != t.shape for name, t in eager.items()):
        return False
    missed = names(faults(eager, sample.eager, sample.precise, precision, trust_eager=False))
    return all(name in missed and comparable(name) for name in names(found))


def partly_checked(sample, actual, reason):
    """Whatever excuses the values, it excuses no missing gradient, NaN or infinity."""
    for name, expected in sample.eager.produced.items():
        if name.startswith(("output.", "grad.")) and name not in actual:
            return verdict(sample, WRONG, f"{name}: missing")
        for is_kind, kind in SPECIAL.items():
            if is_kind(actual.get(name, expected)).any() != is_kind(expected).any():
                whose = "PyTorch's" if is_kind(expected).any() else "tcc's"
                return verdict(sample, WRONG, f"{name}: only {whose} has {kind}")
    return verdict(sample, PARTLY, reason)


def form_differences(sample, actual):
    def form(tensor):
        return None if tensor is None else (tensor.dtype, list(tensor.shape))

    return [
        f"{name}: {form(actual.get(name))}, not {form(sample.eager.produced[name])}"
        for name in sample.outputs
        if form(actual.get(name)) != form(sample.eager.produced[name])
    ]


def differs_only_in_ties(sample, actual):
    """Whether the values are right, and the positions name distinct elements of those values."""
    *values, positions = sample.outputs
    ours, theirs = actual[positions], sample.eager.produced[positions]
    if "stable=True" in sample.description or ours.dtype != torch.int64 or ours.equal(theirs):
        return False
    source = next(iter(sample.inputs.values())).detach()
    in_order = not re.search(r"sorted=False|(True|False), False$", sample.description)

    def agrees_along(axis):
        def kept(tensor):
            return tensor if tensor.dim() == source.dim() else tensor.unsqueeze(axis)

        try:
            chosen, expected = (source.gather(axis, kept(t)) for t in (ours, theirs))
        except RuntimeError:
            return False
        distinct = kept(ours).sort(axis).values.diff(dim=axis).all()
        named = all(chosen.equal(kept(actual[name])) for name in values)
        if not in_order:
            chosen, expected = chosen.sort(axis).values, expected.sort(axis).values
        return distinct and named and chosen.equal(expected)

    return any(agrees_along(axis) for axis in range(source.dim()))


def compare(entry, sample, actual):
    if found := form_differences(sample, actual):
        return verdict(sample, WRONG, "; ".join(found))
    if UNINITIALIZED.fullmatch(entry):
        return verdict(sample, PARTLY, "undefined values")
    if sample.is_random:
        return partly_checked(sample, actual, "random values")
    if not (found := differences(sample, actual, entry in EXACT)):
        return verdict(sample, RIGHT)
    if entry in FREE_TIES and differs_only_in_ties(sample, actual):
        return partly_checked(sample, actual, "another order of ties")
    if entry not in EXACT and is_ill_conditioned(sample, actual, found):
        return partly_checked(sample, actual, "PyTorch misses it too: " + "; ".join(found))
    return verdict(sample, WRONG, "; ".join(found))


def output_names(samples):
    """For each sample, the names of its outputs in the batch, and their names on their own."""
    first = 0
    for sample in samples:
        yield {f"output.{first + place}": name for place, name in enumerate(sample.outputs)}
        first += len(sample.outputs)


def fails_in_pytorch(file, sample):
    """The message, if the file breaks one of its own assertions when PyTorch runs it."""
    try:
        torch.export.load(file).module()(**sample.inputs)
    except RuntimeError as error:
        return str(error) if "Runtime assertion failed" in str(error) else None
    return None


def follows_file(case, sample, actual):
    """Whether the results are those of PyTorch running the exported graph."""
    module = torch.export.load(case.file([sample])).module()
    chosen = [int(name.rpartition(".")[2]) for name in sample.eager.output_gradients]
    graph = Function(lambda **inputs: module(**inputs))
    eager = run_eager(graph, sample.inputs, "grad", grad_outputs=chosen)
    return not faults(actual, eager, eager, coarsest_type(sample.inputs.values()))


def missing_targets(message):
    return set(re.findall(r"unsupported op ([\w:.]+)", message))


class Judge:
    def __init__(self, tcc):
        self.tcc = replace(tcc, seconds_allowed=600)

    def _failure(self, *arguments):
        """None if tcc succeeds, and else its exit status and errors."""
        command = [self.tcc.path, *arguments, "-j1"]
        try:
            process = subprocess.run(
                command,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.tcc.seconds_allowed,
            )
        except subprocess.TimeoutExpired:
            return None, "it did not finish"
        errors = re.findall(r"error: (.*)", process.stderr)
        message = "\n".join(errors) or f"exit status {process.returncode}"
        return (process.returncode if errors else None, message) if process.returncode else None

    def missing(self, case):
        """The operators of the case that tcc lacks. It compiles nothing."""
        samples = [sample for sample in case.samples if not sample.obstacle]
        failure = samples and self._failure(case.file(samples), "--emit=aten", "-o", os.devnull)
        return missing_targets(failure[1]) if failure else set()

    def verdicts(self, case):
        found = [verdict(s, UNEXPORTABLE, s.obstacle) for s in case.samples if s.obstacle]
        found += self._batch(case, [s for s in case.samples if not s.obstacle])
        return sorted(found, key=lambda v: v["sample"])

    def _batch(self, case, samples):
        if not samples:
            return []
        file = case.file(samples)
        gradients = any(sample.eager.output_gradients for sample in samples)
        mode = "--mode=grad" if gradients else "--mode=infer"
        # Only the front end may refuse. What fails later is a fault of tcc's.
        failure = self._failure(file, mode, "--emit=prim", "-o", os.devnull)
        # tcc will not compile a backward that is all zeros, as that of `floor` is.
        all_zero = bool(failure) and "nothing to differentiate" in failure[1]
        if all_zero:
            mode = "--mode=infer"
        elif failure:
            status, message = failure
            missing = missing_targets(message)
            if blocked := [s for s in samples if s.targets & missing]:
                return [
                    verdict(s, REFUSED, "unsupported op " + ", ".join(sorted(s.targets & missing)))
                    for s in blocked
                ] + self._batch(case, [s for s in samples if not s.targets & missing])
            clean = status == 1 and "internal error" not in message
            return self._split(case, samples, REFUSED if clean else CRASHED, message)

        given = {name: t for sample in samples for name, t in sample.inputs.items()}
        for sample, names in zip(samples, output_names(samples), strict=True):
            for shared, own in names.items():
                if not all_zero and f"grad.{own}" in sample.eager.output_gradients:
                    given[f"grad.{shared}"] = sample.eager.output_gradients[f"grad.{own}"]
        with tempfile.TemporaryDirectory() as folder:
            inputs, outputs = write_tensors(Path(folder, "in"), given), Path(folder, "out")
            files = [f"--inputs={inputs}", f"--outputs={outputs}"]
            if failure := self._failure("run", file, mode, f"--device={self.tcc.device}", *files):
                if len(samples) == 1 and (reason := fails_in_pytorch(file, samples[0])):
                    return [verdict(samples[0], UNEXPORTABLE, reason)]
                return self._split(case, samples, CRASHED, failure[1])
            results = read_tensors(outputs)

        found = []
        for sample, names in zip(samples, output_names(samples), strict=True):
            actual = {own: results[shared] for shared, own in names.items() if shared in results}
            actual |= {k: t for k, t in results.items() if k.rpartition(".")[2] in sample.inputs}
            if all_zero:
                actual |= {
                    name: torch.zeros_like(t)
                    for name, t in sample.eager.produced.items()
                    if name.startswith("grad.")
                }
            found.append(compare(case.entry, sample, actual))
            is_wrong = found[-1]["outcome"] == WRONG
            if case.decomposed and is_wrong and follows_file(case, sample, actual):
                found[-1] = partly_checked(sample, actual, "decomposing changed the results")
        return found

    def _split(self, case, samples, outcome, message):
        """Finds the samples that made a batch fail."""
        if len(samples) == 1:
            return [verdict(samples[0], outcome, message)]
        found = [v for sample in samples for v in self._batch(case, [sample])]
        explained = any(v["outcome"] in (WRONG, CRASHED, UNEXPORTABLE) for v in found)
        if outcome == CRASHED and not explained:
            return [verdict(sample, CRASHED, f"only in a batch: {message}") for sample in samples]
        return found
