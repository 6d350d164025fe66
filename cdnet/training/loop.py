"""The one training loop. It works with any step and any source of batches."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
import optax
from clu.metrics import Average
from upath import UPath

from cdnet.models.network import Variables
from cdnet.runtime.console import Progress, log
from cdnet.runtime.devices import Devices
from cdnet.runtime.errors import Stopped
from cdnet.training.checkpoints import Checkpoints, Diverged, Snapshot, to_host
from cdnet.training.history import HistoryFiles, Row
from cdnet.training.step import Step

UNTYPICAL_STEPS = 2  # The profiler leaves out a process's first steps, which are slow.
PROFILED_STEPS = 3


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long a run trains, and when it logs, saves and stops."""

    batch_size: int
    steps_per_epoch: int
    epochs: int
    log_every: int
    checkpoint_every: int
    metric: str  # The validation metric by which epochs are compared. Higher is better.
    keep_best: bool
    patience: int
    schedule: optax.Schedule
    profile_folder: UPath | None = None
    validate_every: int = 1  # In epochs. The last one is always validated.

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs


@dataclasses.dataclass
class Loop:
    """Runs the steps, and validates, logs and saves checkpoints between them."""

    step: Step
    batches: Callable[[range], Generator[Any]]
    validate: Callable[[Variables], Row] | None
    plan: Plan
    devices: Devices
    checkpoints: Checkpoints
    files: HistoryFiles
    check_for_stop: Callable[[], None]

    def run(self, snapshot: Snapshot) -> None:
        """Advances the snapshot to the plan's last step. A stop request saves it first."""
        with contextlib.closing(self.checkpoints), contextlib.closing(self.files):
            try:
                self._validate_if_due(snapshot)  # A stop may have cut it short.
                self._train(snapshot)
            except Stopped:
                log.warning("Saving step %d", snapshot.step)
                self._save_all(snapshot)
                raise
            except Diverged:
                self.files.write(snapshot.history, now=True)
                raise
            self._save_all(snapshot)

    def best_row(self, history: list[Row]) -> Row:
        """Returns the epoch with the best validation metric, and of those the lowest loss."""
        metric = f"val_{self.plan.metric}"
        validated = [row for row in history if "val_loss" in row]
        return max(validated, key=lambda row: (row[metric], -row["val_loss"]))

    def _save_all(self, snapshot: Snapshot) -> None:
        snapshot.state = snapshot.state.unpacked()
        self.checkpoints.save(snapshot)
        self.files.write(snapshot.history, now=True)
        self.checkpoints.finish()

    def _train(self, snapshot: Snapshot) -> None:
        plan, first = self.plan, snapshot.step
        if first == plan.steps or self._has_stalled(snapshot.history):
            return
        with contextlib.ExitStack() as stack:
            batches = stack.enter_context(
                contextlib.closing(self.batches(range(first, plan.steps)))
            )
            sample = next(batches)
            if self.devices.packs_state:
                snapshot.state = snapshot.state.packed()
            compiled = self.step.compile(snapshot.state, sample, self.devices)
            progress = stack.enter_context(Progress("Training", plan.steps, "steps", first))
            profiler = stack.enter_context(contextlib.ExitStack())
            profile_from = min(first + UNTYPICAL_STEPS, plan.steps - 1)
            since, previous_loss = _Stopwatch(first, time.perf_counter()), 0.0
            for batch in itertools.chain([sample], batches):
                self.check_for_stop()
                self.checkpoints.check()
                if plan.profile_folder and snapshot.step == profile_from:
                    profiler.enter_context(jax.profiler.trace(str(plan.profile_folder)))
                snapshot.state, loss = compiled(snapshot.state, batch)
                snapshot.step += 1
                # Reading the loss one step late leaves the device with work to do meanwhile.
                if not math.isfinite(previous_loss):
                    raise Diverged("loss", snapshot.step - 1)
                previous_loss = loss
                if snapshot.step == first + 1:
                    log.info("Step %d of %d: loss %.3f", snapshot.step, plan.steps, float(loss))
                if plan.profile_folder and snapshot.step == profile_from + PROFILED_STEPS:
                    loss.block_until_ready()
                    profiler.close()
                rate = since.rate(snapshot.step) * plan.batch_size
                progress.set_postfix_str(f"{rate:,.1f} photos/s", refresh=False)
                progress.update()

                if snapshot.step % plan.log_every == 0 or snapshot.step % plan.steps_per_epoch == 0:
                    self._add_row(snapshot, since)
                    self._validate_if_due(snapshot)
                    self.files.write(snapshot.history)
                    if self._has_stalled(snapshot.history):
                        log.info("Stopping early: no better epoch in %d", plan.patience)
                        return
                    since = _Stopwatch(snapshot.step, time.perf_counter())
                if snapshot.step % plan.checkpoint_every == 0:
                    state = snapshot.state.unpacked()
                    self.checkpoints.save(dataclasses.replace(snapshot, state=state))

    def _has_stalled(self, history: list[Row]) -> bool:
        if not (self.plan.patience and history and "val_loss" in history[-1]):
            return False
        return history[-1]["epoch"] - self.best_row(history)["epoch"] >= self.plan.patience

    def _add_row(self, snapshot: Snapshot, since: "_Stopwatch") -> None:
        averages = jax.device_get(snapshot.state.averages)
        means = {name: float(average.total / average.count) for name, average in averages.items()}
        if not math.isfinite(means["loss"]):
            raise Diverged("loss", snapshot.step)
        row = {
            "step": snapshot.step,
            "epoch": round(snapshot.step / self.plan.steps_per_epoch, 4),
            "photos_per_second": float(f"{since.rate(snapshot.step) * self.plan.batch_size:.5g}"),
            **means,
            "learning_rate": float(self.plan.schedule(snapshot.step - 1)),
        }
        snapshot.history.append(row)
        empty = self.devices.replicate({name: Average.empty() for name in averages})
        snapshot.state = snapshot.state.replace(averages=empty)
        if snapshot.step % self.plan.steps_per_epoch == 0 and not self.validate:
            self._log_epoch(snapshot.history)

    def _validate_if_due(self, snapshot: Snapshot) -> None:
        interval = self.plan.steps_per_epoch * self.plan.validate_every
        is_due = snapshot.step and (
            snapshot.step % interval == 0 or snapshot.step == self.plan.steps
        )
        if not (self.validate and is_due) or "val_loss" in (row := snapshot.history[-1]):
            return
        trainable = snapshot.state.unpacked().trainable
        scores = self.validate(trainable)
        if not math.isfinite(scores["loss"]):
            raise Diverged("validation loss", snapshot.step)
        row |= {f"val_{name}": value for name, value in scores.items()}
        if self.plan.keep_best and self.best_row(snapshot.history) is row:
            snapshot.best = to_host(trainable)
        self._log_epoch(snapshot.history)

    def _log_epoch(self, history: list[Row]) -> None:
        """Logs one line for the epoch that just ended."""
        last = history[-1]
        start = last["step"] - self.plan.steps_per_epoch
        rows = [row for row in history if row["step"] > start]
        steps = np.diff([start, *(row["step"] for row in rows)])
        values = {
            name: np.average([row[name] for row in rows], weights=steps)
            for name in self.step.objective.metrics
        } | {name.replace("_", " "): last[name] for name in last if name.startswith("val_")}
        rate = 1 / np.average([1 / row["photos_per_second"] for row in rows], weights=steps)
        figures = ", ".join(f"{name} {value:.3f}" for name, value in values.items())
        log.info("Epoch %d/%d: %s, %.1f photos/s", last["epoch"], self.plan.epochs, figures, rate)


@dataclasses.dataclass(frozen=True)
class _Stopwatch:
    """The step and the time from which a rate is measured."""

    step: int
    time: float

    def rate(self, step: int) -> float:
        """Returns the steps per second from then until now."""
        return (step - self.step) / (time.perf_counter() - self.time)
